#pragma once

#include <string>
#include <vector>

#include "core/scheduler/lifecycle/endpoints.hpp"
#include "core/scheduler/lifecycle/given_up.hpp"
#include "core/scheduler/lifecycle/job_editor.hpp"

namespace berth::core {

/// Begins and ends attempts, and takes in what nodes report of them. Each open attempt has its room
/// on its node, and its node has been sent its launch or will be at its next hello.
class Attempts {
 public:
  Attempts(Transaction& txn, const ClusterState& cluster, const JobTable& jobs, NodeTable& nodes,
           JobEditor& editor, Allocator& allocator, NodeSessions& sessions, Endpoints& endpoints,
           GivenUpAttempts& given_up, Statistics& statistics)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        editor_(editor),
        allocator_(allocator),
        sessions_(sessions),
        endpoints_(endpoints),
        given_up_(given_up),
        statistics_(statistics) {}

  /// Starts a task, or makes an executor, in each slot. Returns their ids in the same order.
  std::vector<HolderId> start(Job& job, Plan plan);

  void take_report(const std::string& node, const pb::ContainerReport& report);

  /// Sends the orders that a container without a result has missed. Returns false if it is not an
  /// open attempt.
  bool catch_up(const std::string& node, const pb::ContainerReport& report);

  /// For an open attempt that ends before its container has done anything.
  void end_unstarted(ContainerId id, pb::ContainerResult::Outcome outcome, const EndReason& reason);

  /// For an attempt whose launch no frame can carry. It does nothing if that has ended meanwhile.
  void fail_oversized(ContainerId id);

  /// For an open attempt whose end nobody has reported. With `may_return`, a late report can still
  /// make it count.
  void give_up(ContainerId id, const EndReason& reason, bool may_return);

  /// For an open attempt that may have ended in any way while the store was behind. Its task waits
  /// until the job is out of quarantine, and its container keeps its room.
  void doubt(ContainerId id, const EndReason& reason);

  /// Kills a container whose result no longer counts: now, or when its node returns.
  void fence(const std::string& node, ContainerId id);

 private:
  void end(ContainerId id, pb::ContainerResult result);
  void take_progress(const pb::Attempt& attempt, const pb::ContainerReport& report);
  [[nodiscard]] std::string node_of(ContainerId id) const {
    return jobs_.at(id.job).open_attempt(id)->node();
  }

  Transaction& txn_;
  const ClusterState& cluster_;
  const JobTable& jobs_;
  NodeTable& nodes_;
  JobEditor& editor_;
  Allocator& allocator_;
  NodeSessions& sessions_;
  Endpoints& endpoints_;
  GivenUpAttempts& given_up_;
  Statistics& statistics_;
};

}  // namespace berth::core
