#pragma once

#include <set>
#include <string>

#include "core/scheduler/dispatch/executor_dispatcher.hpp"
#include "core/scheduler/lifecycle/adoption.hpp"
#include "core/scheduler/lifecycle/late_results.hpp"

namespace berth::core {

/// Follows nodes as they join, report, fall silent and leave. After a hello, what the scheduler
/// holds for the node agrees with what the node has said. After a node is given up, nothing that
/// was assigned to it is still open.
class NodeMembership {
 public:
  NodeMembership(Transaction& txn, ClusterState& cluster, const JobTable& jobs, NodeTable& nodes,
                 Allocator& allocator, Backlog& backlog, NodeSessions& sessions, Attempts& attempts,
                 ExecutorDispatcher& executors, const GivenUpAttempts& given_up,
                 Dependencies& dependencies, Adoption& adoption, LateResults& late_results)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        allocator_(allocator),
        backlog_(backlog),
        sessions_(sessions),
        attempts_(attempts),
        executors_(executors),
        given_up_(given_up),
        dependencies_(dependencies),
        adoption_(adoption),
        late_results_(late_results) {}

  /// Returns whether the connection is now the node's. `has_requests` says that it has been used by
  /// a client that still waits for an answer.
  bool on_hello(ConnectionId connection, const Caller& caller, bool has_requests,
                pb::Envelope envelope);
  void on_message(const std::string& node, pb::Envelope envelope);
  void on_tick();

  /// Forgets a node that is offline. With `force`, its open attempts are declared lost.
  Expected<> remove(const std::string& name, bool force);

 private:
  void welcome(const pb::NodeHello& hello);
  void settle_unreported(const pb::NodeHello& hello, const std::set<ContainerId>& reported,
                         bool same_instance);
  void reconcile(const pb::NodeHello& hello, bool same_instance);
  void set_status(const std::string& node, const pb::NodeStatus& status);
  void give_up(const NodeEntry& node, const EndReason& reason, bool may_return);
  [[nodiscard]] std::set<JobId> jobs_with_late_results_on(const NodeEntry& node) const;

  Transaction& txn_;
  ClusterState& cluster_;
  const JobTable& jobs_;
  NodeTable& nodes_;
  Allocator& allocator_;
  Backlog& backlog_;
  NodeSessions& sessions_;
  Attempts& attempts_;
  ExecutorDispatcher& executors_;
  const GivenUpAttempts& given_up_;
  Dependencies& dependencies_;
  Adoption& adoption_;
  LateResults& late_results_;
};

}  // namespace berth::core
