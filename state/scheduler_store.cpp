#include "state/scheduler_store.hpp"

#include "state/bundle.hpp"
#include "state/keys.hpp"

namespace berth::state {
namespace {

/// What one commit waits for at most, beyond its own entries, while the history is being read.
constexpr std::size_t kEntriesPerSlice = 2000;
constexpr std::uint64_t kDescriptionBytesPerSlice = 16 * kMiB;
/// So many jobs may end between the reading of a finished job and the decision to take it back.
constexpr std::uint64_t kSparedFor = 10'000;
/// Outcomes go by the block of keys that differ only in their last two bytes.
constexpr std::uint64_t kOutcomesPerBlock = std::uint64_t{1} << 16U;

std::string outcome_block(std::uint64_t first_id) {
  const std::string key = outcome_key(core::JobId{first_id});
  return key.substr(0, key.size() - 2);
}

Failure unreadable(const Failure& error) {
  return {error.code, "the scheduler's store cannot be read: " + error.message};
}

/// For an entry that a restore or an earlier release wrote. A job whose description cannot be read
/// counts for nobody, so that damage does not stop the trimming.
void add_user_and_bytes(JobDescriptions& descriptions, pb::HistoryEntry& entry) {
  for (const pb::Record& part :
       descriptions.read(core::JobId{entry.job()}).value_or(std::vector<pb::Record>())) {
    if (part.has_job()) entry.set_user(core::label_of(part.job().user()));
    entry.set_bytes(entry.bytes() + part.ByteSizeLong());
  }
}

Expected<OpenedStore> complete(OpenedStore opened, const std::string& new_cluster_id,
                               Descriptions descriptions) {
  std::vector<pb::Record>& records = opened.records;
  if (records.empty()) {
    core::Writes writes;
    auto& cluster = *core::put(writes).mutable_cluster();
    cluster.set_cluster_id(new_cluster_id);
    cluster.set_incarnation(1);
    records.push_back(writes.front().record);
    return opened.store->commit(writes).map([&] { return std::move(opened); });
  }
  if (descriptions == Descriptions::left_out) return opened;
  JobDescriptions stored(*opened.store);
  for (std::size_t i = 0, live = records.size(); i < live; ++i) {
    if (!records[i].has_job_status()) continue;
    auto parts = stored.read(core::JobId{records[i].job_status().id()});
    if (!parts) return tl::unexpected(parts.error());
    std::ranges::move(*parts, std::back_inserter(records));
  }
  return opened;
}

}  // namespace

Expected<std::vector<pb::Record>> JobDescriptions::read(core::JobId id) {
  auto job = jobs_.get(job_key(id));
  if (!job) return tl::unexpected(job.error());
  std::vector<pb::Record> parts;
  parts.push_back(std::move(*job).value_or(pb::Record()));
  const auto stages_files = [](const pb::GroupSpec& group) { return !group.files().empty(); };
  if (std::ranges::none_of(parts.back().job().spec().groups(), stages_files)) return parts;
  auto files = files_.get(files_key(id));
  if (!files) return tl::unexpected(files.error());
  parts.push_back(std::move(*files).value_or(pb::Record()));
  return parts;
}

Expected<OpenedStore> open_scheduler_store(const std::filesystem::path& folder,
                                           const std::string& new_cluster_id, Access access,
                                           Descriptions descriptions) {
  return Store::load(folder, access)
      .and_then([&](OpenedStore opened) {
        return complete(std::move(opened), new_cluster_id, descriptions);
      })
      .map_error([&](const Failure& error) {
        if (error.code != Failure::Code::damaged)
          return fmt::format("cannot open {}: {}", folder.string(), error.message);
        return fmt::format(
            "the store {} is damaged ({}); it is left as it is, and running jobs "
            "go on; 'recover-inspect {}' says what to do",
            folder.string(), error.message, folder.parent_path().string());
      });
}

Expected<> add_missing_outcomes(Store& store) {
  const Store::View view(store);
  bool has_any = false;
  auto looked = view.scan(kOutcomePrefix, [&](const pb::Record&) {
    has_any = true;
    return false;
  });
  if (!looked || has_any) return looked;
  Batch outcomes;
  auto read = view.scan(kFinishedStatusPrefix, [&](const pb::Record& record) {
    core::Writes writes;
    auto& outcome = *core::put(writes).mutable_job_outcome();
    outcome.set_job(record.job_status().id());
    outcome.set_state(record.job_status().state());
    outcomes.add(writes);
    return true;
  });
  if (outcomes.empty()) return read;
  return store.commit(outcomes).and_then([&] { return read; });
}

Expected<> HistoryTrimmer::after_commit(Store& store, const Batch& batch) {
  ended_ = std::max(ended_, batch.history_position());
  has_unread_ = has_unread_ || batch.history_position() != 0;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::uint64_t position : batch.withdrawn_positions()) {
      shares_.withdraw(position);
      with_more_entries_.erase(position);
    }
    if (!has_unread_) return {};
    const auto all_read = read_on(store, batch.size() + kEntriesPerSlice);
    if (!all_read) return tl::unexpected(all_read.error());
    has_unread_ = !*all_read;
    if (!has_unread_) shares_.take_excess(ended_, leaving_);
  }
  return leaving_.empty() ? Expected<>() : forget(store);
}

std::optional<core::HistoryPlace> HistoryTrimmer::spare(std::uint64_t position,
                                                        std::uint64_t ended) {
  const std::scoped_lock lock(mutex_);
  const core::HistoryPlace place{position, ended + kSparedFor};
  return shares_.spare(position, place.forgotten_at) ? std::optional(place) : std::nullopt;
}

Expected<bool> HistoryTrimmer::read_on(const Store& store, std::size_t most) {
  const Store::View view(store);
  std::optional<JobDescriptions> descriptions;  // Most commits need none.
  std::uint64_t bytes_read = 0;
  bool goes_on = true;
  const auto add = [&](pb::Record record) {
    pb::HistoryEntry& entry = *record.mutable_history_entry();
    if (entry.user().empty()) {
      if (!descriptions) descriptions.emplace(store);
      add_user_and_bytes(*descriptions, entry);
      bytes_read += entry.bytes();
    }
    shares_.add(entry);
    if (!entry.two_records()) with_more_entries_.insert(entry.position());
    goes_on = --most > 0 && bytes_read < kDescriptionBytesPerSlice;
    return goes_on;
  };
  return view.scan_from(kHistoryPrefix, history_key(shares_.next_position()), add).map([&] {
    return goes_on;
  });
}

Expected<> HistoryTrimmer::forget(Store& store) {
  std::vector<std::string> keys;
  std::vector<std::string> prefixes;
  for (const auto& entry : leaving_) {
    const core::JobId id = entry.job;
    keys.insert(keys.end(), {history_key(entry.position), job_key(id), status_key(id, true)});
    if (number(id) % kOutcomesPerBlock == 0 && number(id) > kOutcomesKept)
      prefixes.push_back(outcome_block(number(id) - kOutcomesKept - kOutcomesPerBlock));
    if (!with_more_entries_.contains(entry.position)) continue;
    keys.push_back(files_key(id));
    prefixes.insert(prefixes.end(), {task_prefix(id, true), events_prefix(id)});
  }
  return store.remove(keys, prefixes).map([&] {
    for (const auto& entry : leaving_) with_more_entries_.erase(entry.position);
    leaving_.clear();
  });
}

Expected<std::optional<pb::Record>> StoredHistory::either(const std::string& key,
                                                          const std::string& other) const {
  auto record = view_.get(key);
  if (record && !record->has_value()) record = view_.get(other);
  return std::move(record).map_error(unreadable);
}

Expected<core::StoredJob> StoredHistory::with_record(pb::Record status) const {
  const std::uint64_t id = status.job_status().id();
  auto found = view_.get(job_key(core::JobId{id}));
  if (!found) return tl::unexpected(unreadable(found.error()));
  std::optional<pb::Record>& record = *found;
  if (!record) return fail("the store has lost the description of job {}", id);
  return core::StoredJob{std::move(*record->mutable_job()),
                         std::move(*status.mutable_job_status())};
}

Expected<std::span<const pb::Record>> StoredHistory::status_entry(core::JobId job) const {
  if (!last_status_entry_.contains(job)) {
    auto stored = either(status_key(job, false), status_key(job, true));
    if (!stored) return tl::unexpected(stored.error());
    last_status_entry_.clear();
    std::vector<pb::Record>& records = last_status_entry_[job];
    if (std::optional<pb::Record>& entry = *stored) unbundle(std::move(*entry), records);
  }
  return last_status_entry_.at(job);
}

Expected<> StoredHistory::scan_job(core::JobId job, const std::string& prefix,
                                   const std::string& from,
                                   const Store::View::Visitor& visit) const {
  bool goes_on = true;
  auto scanned = view_.scan_from(prefix, from, [&](pb::Record record) {
    goes_on = visit(std::move(record));
    return goes_on;
  });
  if (!scanned || !goes_on) return scanned.map_error(unreadable);
  return status_entry(job).map([&](std::span<const pb::Record> records) {
    for (const pb::Record& record : records) {
      const std::string key = key_of(record);
      if (key.starts_with(prefix) && key >= from && !visit(record)) break;
    }
  });
}

Expected<std::optional<core::StoredJob>> StoredHistory::job(core::JobId id) const {
  using Found = Expected<std::optional<core::StoredJob>>;
  return status_entry(id).and_then([&](std::span<const pb::Record> records) -> Found {
    if (records.empty()) return std::nullopt;
    return with_record(records.front()).map([](core::StoredJob job) {
      return std::optional(std::move(job));
    });
  });
}

Expected<std::optional<pb::Task>> StoredHistory::task(core::JobId job, core::TaskId id) const {
  const auto bundled = status_entry(job);
  if (!bundled) return tl::unexpected(bundled.error());
  for (const pb::Record& record : *bundled) {
    if (record.has_task() && id == core::TaskId{record.task().group(), record.task().index()})
      return record.task();
  }
  return either(task_key(job, id, true), task_key(job, id, false))
      .map([](const std::optional<pb::Record>& record) {
        return record ? std::optional(record->task()) : std::nullopt;
      });
}

Expected<pb::JobFiles> StoredHistory::files(core::JobId job) const {
  return view_.get(files_key(job))
      .map_error(unreadable)
      .map([](const std::optional<pb::Record>& record) {
        return record ? record->job_files() : pb::JobFiles();
      });
}

Expected<std::optional<pb::JobStatus>> StoredHistory::status(core::JobId id) const {
  auto record = either(status_key(id, false), status_key(id, true));
  if (record && !record->has_value()) record = view_.get(outcome_key(id)).map_error(unreadable);
  return record.map([](const std::optional<pb::Record>& found) {
    return found ? std::optional(status_in(*found)) : std::nullopt;
  });
}

Expected<std::optional<core::HistoryPlace>> StoredHistory::place_of(core::JobId id) const {
  std::optional<core::HistoryPlace> place;
  std::uint64_t ended = 0;
  const auto look = [&](const pb::Record& record) {
    const std::uint64_t position = record.history_entry().position();
    ended = std::max(ended, position);
    if (record.history_entry().job() != number(id)) return true;
    place = trimmer_ == nullptr ? core::HistoryPlace{position} : trimmer_->spare(position, ended);
    return false;
  };
  return view_
      .scan_back(kHistoryPrefix, history_key(std::numeric_limits<std::uint64_t>::max()), look)
      .map_error(unreadable)
      .map([&] { return place; });
}

Expected<> StoredHistory::finished_tasks(core::JobId job,
                                         const std::function<bool(const pb::Task&)>& visit) const {
  const std::string prefix = task_prefix(job, true);
  return scan_job(job, prefix, prefix,
                  [&](const pb::Record& record) { return visit(record.task()); });
}

Expected<> StoredHistory::events(core::JobId job, std::uint64_t from,
                                 const std::function<bool(const pb::JobEvents&)>& visit) const {
  return scan_job(job, events_prefix(job), events_key(job, from),
                  [&](const pb::Record& record) { return visit(record.job_events()); });
}

Expected<> StoredHistory::finished_jobs(
    core::JobId before, const std::function<bool(const core::StoredJob&)>& visit) const {
  Expected<core::StoredJob> job;
  const auto scanned =
      view_.scan_back(kFinishedStatusPrefix, status_key(core::JobId{number(before) - 1}, true),
                      [&](pb::Record record) {
                        job = with_record(std::move(record));
                        return job && visit(*job);
                      });
  if (!job) return tl::unexpected(job.error());
  return scanned.map_error(unreadable);
}

}  // namespace berth::state
