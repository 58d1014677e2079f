#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/scheduler/queries.hpp"

namespace berth::state {

/// A store in memory with the real keys, for the simulator and the tests.
class MemoryStore final : public core::History {
 public:
  /// As a scheduler's store is when it is new.
  static MemoryStore for_scheduler();

  void commit(const core::Writes& writes);

  /// Whether it has a record with the key of this one.
  [[nodiscard]] bool has(const pb::Record& record) const;

  [[nodiscard]] std::vector<pb::Record> records(std::string_view prefix = "") const;

  /// What a state machine starts from.
  [[nodiscard]] std::vector<pb::Record> live_records() const;

  [[nodiscard]] core::Result<std::optional<core::StoredJob>> job(core::JobId id) const override;
  [[nodiscard]] core::Result<std::optional<pb::Task>> task(core::JobId job,
                                                           core::TaskId id) const override;
  [[nodiscard]] core::Result<pb::JobFiles> files(core::JobId job) const override;
  [[nodiscard]] core::Result<std::optional<pb::JobStatus>> status(core::JobId id) const override;
  [[nodiscard]] core::Result<std::optional<core::HistoryPlace>> place_of(
      core::JobId id) const override;
  [[nodiscard]] core::Result<> finished_tasks(
      core::JobId job, const std::function<bool(const pb::Task&)>& visit) const override;
  [[nodiscard]] core::Result<> events(
      core::JobId job, std::uint64_t from,
      const std::function<bool(const pb::JobEvents&)>& visit) const override;
  [[nodiscard]] core::Result<> finished_jobs(
      core::JobId before, const std::function<bool(const core::StoredJob&)>& visit) const override;

 private:
  std::map<std::string, pb::Record, std::less<>> records_;
};

}  // namespace berth::state
