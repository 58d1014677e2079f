#pragma once

#include <vector>

#include "core/scheduler/jobs/reinstatement.hpp"
#include "core/scheduler/lifecycle/cancellation.hpp"
#include "core/scheduler/lifecycle/dependencies.hpp"

namespace berth::core {

/// Decides on attempts that were given up and with which their node has come back. Each counts
/// again if nothing has taken its place. Until that is decided, none is killed and no result is
/// acknowledged.
class LateResults {
 public:
  LateResults(Transaction& txn, const ClusterState& cluster, const JobTable& jobs, NodeTable& nodes,
              JobEditor& editor, Allocator& allocator, NodeSessions& sessions, Attempts& attempts,
              GivenUpAttempts& given_up, Dependencies& dependencies, Cancellation& cancellation)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        editor_(editor),
        allocator_(allocator),
        sessions_(sessions),
        attempts_(attempts),
        given_up_(given_up),
        dependencies_(dependencies),
        cancellation_(cancellation),
        retries_(txn) {}

  /// Decides on those of the job's attempts for which its memory suffices, before a retry can be
  /// placed, and asks the store about the others.
  void review(JobId id);
  void take(AttemptsFound reply);
  void on_tick();

 private:
  [[nodiscard]] bool awaits_offline_gang_member(const Job& job) const;
  [[nodiscard]] bool is_in_history(const StoredAttempts& stored) const;
  void cancel_ended(JobId id, StoredAttempts& stored);
  void decide(JobId id, const std::vector<ContainerId>& attempts, const StoredAttempts& stored);
  [[nodiscard]] bool may_exist(const pb::Attempt& attempt) const;
  void reinstate(JobId id, const Reinstatement& chosen);
  void conclude(ContainerId id);

  Transaction& txn_;
  const ClusterState& cluster_;
  const JobTable& jobs_;
  NodeTable& nodes_;
  JobEditor& editor_;
  Allocator& allocator_;
  NodeSessions& sessions_;
  Attempts& attempts_;
  GivenUpAttempts& given_up_;
  Dependencies& dependencies_;
  Cancellation& cancellation_;
  StoreRetries retries_;
};

}  // namespace berth::core
