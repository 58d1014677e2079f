#include "state/memory_store.hpp"

#include "state/keys.hpp"

namespace berth::state {

MemoryStore MemoryStore::for_scheduler() {
  core::Writes writes;
  core::put(writes).mutable_cluster()->set_cluster_id("cluster-a");
  MemoryStore store;
  store.commit(writes);
  return store;
}

void MemoryStore::commit(const Batch& batch) {
  batch.visit([&](std::string_view key, std::optional<std::string_view> value) {
    if (value) {
      records_[std::string(key)].ParseFromArray(value->data(), static_cast<int>(value->size()));
    } else {
      records_.erase(std::string(key));
    }
  });
}

bool MemoryStore::has(const pb::Record& record) const {
  return records_.contains(key_of(record));
}

std::vector<pb::Record> MemoryStore::records(std::string_view prefix) const {
  std::vector<pb::Record> found;
  for (auto entry = records_.lower_bound(prefix);
       entry != records_.end() && entry->first.starts_with(prefix); ++entry) {
    found.push_back(entry->second);
  }
  return found;
}

std::vector<pb::Record> MemoryStore::live_records() const {
  auto live = records(kLivePrefix);
  for (const auto& status : records("live/status/")) {
    live.push_back(records_.at(job_key(core::JobId{status.job_status().id()})));
    const auto files = records_.find(files_key(core::JobId{status.job_status().id()}));
    if (files != records_.end()) live.push_back(files->second);
  }
  return live;
}

Expected<std::optional<core::StoredJob>> MemoryStore::job(core::JobId id) const {
  for (const bool finished : {false, true}) {
    const auto status = records_.find(status_key(id, finished));
    if (status == records_.end()) continue;
    return core::StoredJob{records_.at(job_key(id)).job(), status->second.job_status()};
  }
  return std::nullopt;
}

Expected<std::optional<pb::Task>> MemoryStore::task(core::JobId job, core::TaskId id) const {
  for (const bool finished : {false, true}) {
    const auto found = records_.find(task_key(job, id, finished));
    if (found != records_.end()) return found->second.task();
  }
  return std::nullopt;
}

Expected<pb::JobFiles> MemoryStore::files(core::JobId job) const {
  const auto found = records_.find(files_key(job));
  return found == records_.end() ? pb::JobFiles() : found->second.job_files();
}

Expected<std::optional<pb::JobStatus>> MemoryStore::status(core::JobId id) const {
  for (const auto& key : {status_key(id, false), status_key(id, true), outcome_key(id)}) {
    if (const auto found = records_.find(key); found != records_.end())
      return status_in(found->second);
  }
  return std::nullopt;
}

Expected<std::optional<core::HistoryPlace>> MemoryStore::place_of(core::JobId id) const {
  for (const auto& record : records(kHistoryPrefix)) {
    if (record.history_entry().job() == number(id))
      return core::HistoryPlace{record.history_entry().position()};
  }
  return std::nullopt;
}

Expected<> MemoryStore::finished_tasks(core::JobId job,
                                       const std::function<bool(const pb::Task&)>& visit) const {
  for (const auto& record : records(task_prefix(job, true))) {
    if (!visit(record.task())) break;
  }
  return {};
}

Expected<> MemoryStore::events(core::JobId job, std::uint64_t from,
                               const std::function<bool(const pb::JobEvents&)>& visit) const {
  auto entry = records_.lower_bound(events_key(job, from));
  while (entry != records_.end() && entry->first.starts_with(events_prefix(job)) &&
         visit(entry->second.job_events()))
    ++entry;
  return {};
}

Expected<> MemoryStore::finished_jobs(
    core::JobId before, const std::function<bool(const core::StoredJob&)>& visit) const {
  for (auto entry = std::reverse_iterator(records_.lower_bound(status_key(before, true)));
       entry != records_.rend() && entry->first.starts_with(kFinishedStatusPrefix); ++entry) {
    const auto& status = entry->second.job_status();
    if (!visit({records_.at(job_key(core::JobId{status.id()})).job(), status})) break;
  }
  return {};
}

}  // namespace berth::state
