#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/scheduler/api/queries.hpp"
#include "state/batch.hpp"

namespace berth::state {

/// A store in memory with the real keys, for the simulator and the tests.
class MemoryStore final : public core::History {
 public:
  /// Makes a store like that of a new scheduler.
  static MemoryStore for_scheduler();

  void commit(const Batch& batch);

  /// Whether it has a record with the key of this one.
  [[nodiscard]] bool has(const pb::Record& record) const;

  [[nodiscard]] std::vector<pb::Record> records(std::string_view prefix = "") const;

  /// The records that a state machine starts from.
  [[nodiscard]] std::vector<pb::Record> live_records() const;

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
  std::map<std::string, pb::Record, std::less<>> records_;
};

}  // namespace berth::state
