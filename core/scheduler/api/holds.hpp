#pragma once

#include "core/scheduler/lifecycle/job_editor.hpp"

namespace berth::core {

/// Carries out HoldJob and Release. An owner cannot lift what an admin or a restore has imposed.
/// The store answers, and refuses a caller who may not control the job.
class Holds {
 public:
  Holds(Transaction& txn, const ClusterState& cluster, const JobTable& jobs, const NodeTable& nodes,
        const NodeSessions& sessions, JobEditor& editor)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        nodes_(nodes),
        sessions_(sessions),
        editor_(editor) {}

  void hold(Query query);
  void release(Query query);

 private:
  /// Null unless the query is about an unfinished job that its caller may control.
  [[nodiscard]] const Job* controlled_by(const Query& query) const;
  [[nodiscard]] Expected<> check_release(const Job& job, const Query& query) const;

  Transaction& txn_;
  const ClusterState& cluster_;
  const JobTable& jobs_;
  const NodeTable& nodes_;
  const NodeSessions& sessions_;
  JobEditor& editor_;
};

/// The refusal of a user who is no admin.
Failure for_admins_only();

}  // namespace berth::core
