#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "base/failure.hpp"
#include "core/model/step.hpp"

namespace berth::core {

/// The commands of a pool's tasks that have not begun. A pool is a job whose one group grows with
/// each Feed request.
///
/// Invariant: the store has a QueuedTask for each command here, and no other for this job.
class TaskFeed {
 public:
  explicit TaskFeed(JobId job) : job_(job) {}

  void load(const pb::QueuedTask& queued);

  /// Queues all the request's tasks with the indices from `first` on, or none of them.
  Expected<> add(std::uint32_t first, const pb::Feed& request, Writes& writes);

  /// Removes the command of a task that begins. Gives nothing if it is not queued.
  std::optional<pb::FedTask> take(std::uint32_t index, Writes& writes);
  void clear(Writes& writes);

  /// About how much memory the queued commands take, or those of a request would.
  [[nodiscard]] std::size_t memory() const;
  static std::size_t memory_of(const pb::Feed& request);

 private:
  JobId job_;
  std::map<std::uint32_t, pb::FedTask> queued_;  // By index.
  std::size_t bytes_ = 0;                        // Their encoded size.
};

}  // namespace berth::core
