#pragma once

#include <string>

#include "core/scheduler/lifecycle/attempts.hpp"

namespace berth::core {

/// Lets a store that was restored from a backup catch up with its nodes. Each node's first hello
/// after the restore fills in what it can. A job stays in quarantine, and starts nothing, while a
/// task of it may have run unseen.
class Adoption {
 public:
  Adoption(Transaction& txn, ClusterState& cluster, const JobTable& jobs, NodeTable& nodes,
           JobEditor& editor, Allocator& allocator, Attempts& attempts)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        editor_(editor),
        allocator_(allocator),
        attempts_(attempts) {}

  /// Opens an attempt for each reported container that the store has missed.
  void adopt_containers(const pb::NodeHello& hello);

  /// Ends the quarantine of those of the node's jobs for whose every task some node has vouched.
  void end_quarantines(const pb::NodeHello& hello);

 private:
  void adopt(const std::string& node, const pb::ContainerReport& report);
  const Job* job_for(const pb::ContainerReport& report);

  Transaction& txn_;
  ClusterState& cluster_;
  const JobTable& jobs_;
  NodeTable& nodes_;
  JobEditor& editor_;
  Allocator& allocator_;
  Attempts& attempts_;
};

/// The nodes that have not reported since the restore and are still waited for.
std::vector<std::string> unconfirmed_nodes(const ClusterState& cluster, const NodeTable& nodes,
                                           const NodeSessions& sessions);

}  // namespace berth::core
