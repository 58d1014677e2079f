#include "state/stored_history.hpp"

#include "state/bundle.hpp"
#include "state/keys.hpp"

namespace berth::state {
namespace {

Failure unreadable(const Failure& error) {
  return {error.code, "the scheduler's store cannot be read: " + error.message};
}

/// Format 2 has no `End`. For a job or a task, this recognises the one reason that readers
/// leave out because it only repeats the exit code.
template <class Ended>
Ended with_plain_end(Ended ended) {
  if (!ended.has_end() && ended.reason().starts_with("exited with code") &&
      ended.reason().find(';') == std::string::npos) {
    ended.mutable_end()->set_cause(pb::End::EXITED);
    ended.mutable_end()->set_plain(true);
  }
  return ended;
}

}  // namespace

Expected<std::optional<pb::Record>> StoredHistory::get_either(const std::string& key,
                                                              const std::string& other) const {
  auto record = view_.get(key);
  if (record && !record->has_value()) record = view_.get(other);
  return std::move(record).map_error(unreadable);
}

Expected<core::StoredJob> StoredHistory::with_description(pb::Record status) const {
  const std::uint64_t id = status.job_status().id();
  auto found = view_.get(job_key(core::JobId{id}));
  if (!found) return tl::unexpected(unreadable(found.error()));
  std::optional<pb::Record>& record = *found;
  if (!record) return fail("the store has lost the description of job {}", id);
  return core::StoredJob{std::move(*record->mutable_job()),
                         with_plain_end(std::move(*status.mutable_job_status()))};
}

Expected<std::span<const pb::Record>> StoredHistory::status_entry(core::JobId job) const {
  if (!last_status_entry_.contains(job)) {
    auto stored = get_either(status_key(job, false), status_key(job, true));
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
    return with_description(records.front()).map([](core::StoredJob job) {
      return std::optional(std::move(job));
    });
  });
}

Expected<std::optional<pb::Task>> StoredHistory::task(core::JobId job, core::TaskId id) const {
  const auto bundled = status_entry(job);
  if (!bundled) return tl::unexpected(bundled.error());
  for (const pb::Record& record : *bundled) {
    if (record.has_task() && id == core::TaskId{record.task().group(), record.task().index()})
      return with_plain_end(record.task());
  }
  return get_either(task_key(job, id, true), task_key(job, id, false))
      .map([](const std::optional<pb::Record>& record) {
        return record ? std::optional(with_plain_end(record->task())) : std::nullopt;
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
  auto record = get_either(status_key(id, false), status_key(id, true));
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
                        job = with_description(std::move(record));
                        return job && visit(*job);
                      });
  if (!job) return tl::unexpected(job.error());
  return scanned.map_error(unreadable);
}

}  // namespace berth::state
