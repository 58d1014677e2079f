#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/scheduler/api/queries.hpp"
#include "state/history_trimmer.hpp"
#include "state/store.hpp"

namespace berth::state {

/// Reads jobs from the scheduler's store as it was when this object was made. One thread at a time
/// may use it.
class StoredHistory final : public core::History {
 public:
  /// `trimmer` is the store's, if it has one.
  explicit StoredHistory(const Store& store, HistoryTrimmer* trimmer = nullptr)
      : view_(store), trimmer_(trimmer) {}

  [[nodiscard]] Expected<std::optional<core::StoredJob>> job(core::JobId id) const override;
  [[nodiscard]] Expected<std::optional<pb::Task>> task(core::JobId job,
                                                       core::TaskId id) const override;
  [[nodiscard]] Expected<pb::JobFiles> files(core::JobId job) const override;
  [[nodiscard]] Expected<std::optional<pb::JobStatus>> status(core::JobId id) const override;
  [[nodiscard]] Expected<std::optional<core::HistoryPlace>> place_of(core::JobId id) const override;
  [[nodiscard]] Expected<> finished_tasks(
      core::JobId job, const std::function<bool(const pb::Task&)>& visit) const override;
  [[nodiscard]] Expected<> events(
      core::JobId job, std::uint64_t from,
      const std::function<bool(const pb::JobEvents&)>& visit) const override;
  [[nodiscard]] Expected<> finished_jobs(
      core::JobId before, const std::function<bool(const core::StoredJob&)>& visit) const override;

 private:
  /// The record under the first of two keys that has one.
  [[nodiscard]] Expected<std::optional<pb::Record>> get_either(const std::string& key,
                                                               const std::string& other) const;
  [[nodiscard]] Expected<core::StoredJob> with_description(pb::Record status) const;

  /// Visits the job's records under `prefix` from the key `from` on, while `visit` returns true.
  /// Those in its bundle are the newest, and come last.
  [[nodiscard]] Expected<> scan_job(core::JobId job, const std::string& prefix,
                                    const std::string& from,
                                    const Store::View::Visitor& visit) const;
  /// The records in the entry of the job's status. They are valid until another job is asked for.
  [[nodiscard]] Expected<std::span<const pb::Record>> status_entry(core::JobId job) const;

  Store::View view_;
  HistoryTrimmer* trimmer_;
  mutable std::map<core::JobId, std::vector<pb::Record>> last_status_entry_;  // At most one.
};

}  // namespace berth::state
