#include "state/bundle.hpp"

#include <algorithm>
#include <unordered_set>

#include "state/keys.hpp"

namespace berth::state {
namespace {

/// Each change to the job writes its events again. This is enough for about four attempts.
constexpr std::size_t kMaxEventBytes = 1024;

template <class Message>
Message parsed(std::string_view bytes) {
  Message message;
  message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  return message;
}

/// The entry of the job's status, or an empty record.
Expected<pb::Record> read_status(core::JobId job, const Bundler::Read& read) {
  auto found = read(status_key(job, false));
  if (found && !found->has_value()) found = read(status_key(job, true));
  return std::move(found).map(
      [](std::optional<pb::Record> record) { return std::move(record).value_or(pb::Record()); });
}

/// Moves what the store has in the job's bundle to keys of its own.
Expected<> dissolve(core::JobId job, const Bundler::Read& read, const Batch::Visitor& write) {
  return read_status(job, read).map([&](pb::Record stored) {
    if (!stored.has_bundle()) return;
    std::vector<pb::Record> records;
    unbundle(std::move(stored), records);
    for (const pb::Record& record : records) write(key_of(record), record.SerializeAsString());
  });
}

}  // namespace

void unbundle(pb::Record stored, std::vector<pb::Record>& records) {
  const std::unique_ptr<pb::Bundle> bundle(stored.release_bundle());
  records.push_back(std::move(stored));
  if (!bundle) return;
  if (bundle->has_task()) records.emplace_back().set_allocated_task(bundle->release_task());
  if (bundle->has_events())
    records.emplace_back().set_allocated_job_events(bundle->release_events());
}

/// One write of the batch, and what becomes of it.
struct Bundler::Entry {
  std::string_view key;
  std::optional<std::string_view> value;
  std::string replacement;  // If not empty, it is written in place of `value`.
  bool is_absorbed = false;
};

/// The entries of a batch that are about one job.
struct Bundler::Changes {
  Entry* status = nullptr;  // Not one that is erased.
  std::vector<Entry*> tasks;
  std::vector<Entry*> events;
  bool has_files = false;

  void add(JobKey::Kind kind, Entry& entry) {
    if (kind == JobKey::Kind::status && entry.value) status = &entry;
    if (kind == JobKey::Kind::task) tasks.push_back(&entry);
    if (kind == JobKey::Kind::events && entry.value) events.push_back(&entry);
    if (kind == JobKey::Kind::files) has_files = true;
  }

  [[nodiscard]] bool has_first_event() const {
    if (events.empty()) return false;
    const auto first = parsed<pb::Record>(events.front()->value.value_or(""));
    return !first.job_events().events().empty() && first.job_events().events(0).sequence() == 1;
  }
};

Expected<> Bundler::encode(const Batch& batch, const Read& read, const Batch::Visitor& write) {
  std::vector<Entry> entries;
  entries.reserve(batch.size());
  batch.visit([&](std::string_view key, std::optional<std::string_view> value) {
    entries.push_back({key, value});
  });
  std::unordered_map<core::JobId, Changes> jobs;
  for (Entry& entry : entries) {
    if (const auto key = parse_job_key(entry.key)) jobs[key->job].add(key->kind, entry);
  }

  std::unordered_set<core::JobId> ended_in_two_records;
  for (const auto& [job, changes] : jobs) {
    auto taken = take_bundle(job, changes, read);
    if (!taken) return tl::unexpected(taken.error());
    std::optional<Bundle>& bundle = *taken;
    if (bundle && fits(changes, *bundle)) {
      absorb(changes, *bundle);
    } else if (bundle) {
      if (auto dissolved = dissolve_if_stored(job, *bundle, read, write); !dissolved)
        return dissolved;
      bundle.reset();
    }
    if (changes.status != nullptr && changes.status->key.starts_with(kLivePrefix)) {
      live_.emplace(job, std::move(bundle));
    } else if (bundle && bundle->is_all) {
      ended_in_two_records.insert(job);
    }
  }

  for (Entry& entry : entries) {
    if (entry.value && entry.key.starts_with(kHistoryPrefix)) {
      auto record = parsed<pb::Record>(*entry.value);
      if (ended_in_two_records.contains(core::JobId{record.history_entry().job()})) {
        record.mutable_history_entry()->set_two_records(true);
        entry.replacement = record.SerializeAsString();
      }
    }
    if (!entry.replacement.empty()) entry.value = entry.replacement;
    if (!entry.is_absorbed) write(entry.key, entry.value);
  }
  return {};
}

Expected<std::optional<Bundler::Bundle>> Bundler::take_bundle(core::JobId job,
                                                              const Changes& changes,
                                                              const Read& read) {
  if (auto known = live_.extract(job)) return std::move(known.mapped());
  if (changes.has_first_event())
    return changes.has_files ? std::nullopt : std::optional(Bundle{.is_all = true});
  return read_status(job, read).map([](const pb::Record& stored) -> std::optional<Bundle> {
    if (!stored.has_bundle()) return std::nullopt;
    Bundle bundle{parsed<pb::OpaqueBundle>(stored.bundle().SerializeAsString())};
    if (const pb::Task& task = stored.bundle().task(); stored.bundle().has_task())
      bundle.task_id = task_id_in(task_key({}, {task.group(), task.index()}, false));
    return bundle;
  });
}

/// A new job has nothing stored, and a search for it could meet damage in the history.
Expected<> Bundler::dissolve_if_stored(core::JobId job, const Bundle& bundle, const Read& read,
                                       const Batch::Visitor& write) {
  if (bundle.task_id.empty() && bundle.parts.events().empty()) return {};
  return dissolve(job, read, write);
}

bool Bundler::fits(const Changes& changes, const Bundle& bundle) {
  if (changes.status == nullptr) return false;
  std::string_view only_task = bundle.task_id;
  for (const Entry* task : changes.tasks) {
    if (only_task.empty()) only_task = task_id_in(task->key);
    if (task_id_in(task->key) != only_task) return false;
  }
  std::size_t bytes = bundle.parts.events().size();
  for (const Entry* events : changes.events) bytes += events->value.value_or("").size();
  return changes.events.empty() || bytes <= kMaxEventBytes;
}

void Bundler::absorb(const Changes& changes, Bundle& bundle) {
  const auto take = [](Entry& entry) {
    entry.is_absorbed = true;
    return parsed<pb::OpaqueRecord>(entry.value.value_or(""));
  };
  // A task that ends is erased under one key and written under another.
  if (!changes.tasks.empty()) bundle.parts.clear_task();
  for (Entry* entry : changes.tasks) {
    pb::OpaqueRecord record = take(*entry);
    if (entry->value) bundle.parts.mutable_task()->swap(*record.mutable_task());
    bundle.task_id = task_id_in(entry->key);
  }
  for (Entry* entry : changes.events)
    bundle.parts.mutable_events()->append(take(*entry).job_events());
  auto status = parsed<pb::OpaqueRecord>(changes.status->value.value_or(""));
  *status.mutable_bundle() = bundle.parts;
  changes.status->replacement = status.SerializeAsString();
}

}  // namespace berth::state
