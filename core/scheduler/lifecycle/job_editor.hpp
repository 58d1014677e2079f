#pragma once

#include <concepts>

#include "core/scheduler/api/statistics.hpp"
#include "core/scheduler/cluster_state.hpp"
#include "core/scheduler/jobs/job_table.hpp"
#include "core/scheduler/nodes/node_sessions.hpp"
#include "core/scheduler/queues/backlog.hpp"

namespace berth::core {

/// The only way to a job that can be changed. Whatever an edit does, these follow from it: the job
/// is written, its evicted attempts are told to stop, the wait queue has its new claims, and the
/// agenda has its executors and its end.
class JobEditor {
 public:
  JobEditor(Transaction& txn, ClusterState& cluster, JobTable& jobs, const Shares& shares,
            Allocator& allocator, Backlog& backlog, NodeSessions& sessions, PlacementPolicy& policy,
            Statistics& statistics)
      : txn_(txn),
        cluster_(cluster),
        jobs_(jobs),
        shares_(shares),
        allocator_(allocator),
        backlog_(backlog),
        sessions_(sessions),
        policy_(policy),
        statistics_(statistics) {}

  /// The job asks for no room until its first edit, or until the Backlog is told of it.
  void add(Job job);

  void edit(JobId id, const std::invocable<Job&> auto& change) {
    Job& job = jobs_.edit(id);
    const bool was_stopping = job.status().stop().has_grace_ms();
    change(job);
    follow(job, was_stopping);
  }

  /// For a change that bears on nothing else, such as a container's process id. `change` returns
  /// whether the job has to be written.
  void annotate(JobId id, const std::predicate<Job&> auto& change) {
    if (change(jobs_.edit(id))) txn_.agenda().unwritten_jobs.insert(id);
  }

  /// Follows a change of the settings, which say whose priority counts against other users.
  void review_priorities();

  /// Moves a job that has ended to the history, and returns its last status.
  pb::JobStatus retire(JobId id);

  /// Returns the jobs that have changed since the last call, those that have been retired too.
  std::set<JobId> write_changes();

 private:
  void follow(Job& job, bool was_stopping);
  void write(Job& job);

  Transaction& txn_;
  ClusterState& cluster_;
  JobTable& jobs_;
  const Shares& shares_;
  Allocator& allocator_;
  Backlog& backlog_;
  NodeSessions& sessions_;
  PlacementPolicy& policy_;
  Statistics& statistics_;
};

}  // namespace berth::core
