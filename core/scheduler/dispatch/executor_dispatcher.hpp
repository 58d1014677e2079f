#pragma once

#include <optional>
#include <set>
#include <span>

#include "core/scheduler/lifecycle/attempts.hpp"

namespace berth::core {

/// Starts a job's tasks in its own executors, which no other job competes for. After its look at a
/// job, that job has no executor without a use, and no task that could start in one.
class ExecutorDispatcher {
 public:
  ExecutorDispatcher(Transaction& txn, const ClusterState& cluster, const JobTable& jobs,
                     const NodeTable& nodes, JobEditor& editor, Allocator& allocator,
                     Attempts& attempts)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        editor_(editor),
        allocator_(allocator),
        attempts_(attempts) {}

  /// `noted` are the executors whose nodes have changed, or that a container has left.
  void look_at(JobId id, const std::set<ExecutorId>& noted);

  void remove(ExecutorId executor);

 private:
  [[nodiscard]] const NodeEntry& node_of(const Job& job, ExecutorId executor) const;
  [[nodiscard]] bool is_spare(const Job& job, ExecutorId executor) const;
  [[nodiscard]] Plan plan_for(const Job& job, std::uint32_t group,
                              std::span<const ExecutorId> changed) const;
  [[nodiscard]] std::optional<pb::Slot> slot_in(const Job& job, std::uint32_t group,
                                                ExecutorId executor, const Room& room) const;

  Transaction& txn_;
  const ClusterState& cluster_;
  const JobTable& jobs_;
  const NodeTable& nodes_;
  JobEditor& editor_;
  Allocator& allocator_;
  Attempts& attempts_;
};

}  // namespace berth::core
