#pragma once

#include "core/scheduler/lifecycle/attempts.hpp"

namespace berth::core {

/// Carries out Cancel requests. The store answers each of them, and refuses a caller who may not
/// control the job, for whom nothing was changed here.
class Cancellation {
 public:
  Cancellation(Transaction& txn, ClusterState& cluster, const JobTable& jobs,
               const NodeTable& nodes, JobEditor& editor, NodeSessions& sessions,
               Attempts& attempts, GivenUpAttempts& given_up)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        editor_(editor),
        sessions_(sessions),
        attempts_(attempts),
        given_up_(given_up) {}

  /// If the job has ended and may yet come back, the request waits for `LateResults::review`.
  void cancel(Query query);

  /// For a job that has ended for good. An admin's request kills the containers that nodes still
  /// run under its id, which were left alone for want of a job.
  void cancel_strays(Query query);

 private:
  void stop(const Job& job, const Query& query);

  Transaction& txn_;
  ClusterState& cluster_;
  const JobTable& jobs_;
  const NodeTable& nodes_;
  JobEditor& editor_;
  NodeSessions& sessions_;
  Attempts& attempts_;
  GivenUpAttempts& given_up_;
};

}  // namespace berth::core
