#pragma once

#include <map>

#include "core/scheduler/api/parked_requests.hpp"
#include "core/scheduler/lifecycle/job_editor.hpp"

namespace berth::core {

/// Serves the requests that follow a job or are meant for one of its containers. Each waits while
/// there is nothing to tell yet, goes to the container's node, or is left to the store.
class Followers {
 public:
  Followers(Transaction& txn, const JobTable& jobs, const NodeTable& nodes, JobEditor& editor,
            NodeSessions& sessions, ParkedRequests& parked)
      : txn_(txn),
        jobs_(jobs),
        nodes_(nodes),
        editor_(editor),
        sessions_(sessions),
        parked_(parked) {}

  /// For a request that only reads.
  void read(Query query);
  /// For input or an Exec, which only the job's owner may send.
  void forward(Query query);

  /// Continues a request for output or files, once the store has said which node has them.
  void relay(OutputRoute route);

  /// Tells the containers of jobs whose attached reader has been away for long to go on without it.
  void detach_absent_readers();

 private:
  void park(Query query, JobId id);

  Transaction& txn_;
  const JobTable& jobs_;
  const NodeTable& nodes_;
  JobEditor& editor_;
  NodeSessions& sessions_;
  ParkedRequests& parked_;
  std::map<JobId, Duration> reader_seen_at_;
};

}  // namespace berth::core
