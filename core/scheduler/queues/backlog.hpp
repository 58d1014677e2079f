#pragma once

#include "core/scheduler/jobs/job_table.hpp"
#include "core/scheduler/nodes/allocator.hpp"
#include "core/scheduler/queues/wait_queue.hpp"

namespace berth::core {

/// Keeps the wait queue in step with the jobs and their reservations. A group is in the queue
/// exactly while it has claims to make, and has no more reservations than claims.
class Backlog {
 public:
  Backlog(const JobTable& jobs, const NodeTable& nodes, Allocator& allocator, Shares& shares,
          WaitQueue& queue)
      : jobs_(jobs), nodes_(nodes), allocator_(allocator), shares_(shares), queue_(queue) {}

  /// Works out again what the job waits for, and ends the reservations that it no longer needs.
  void update(const Job& job);

  void reserve(pb::Reservation record);
  /// Ends a reservation whose job goes on waiting.
  void revoke(std::uint64_t serial);

 private:
  void tie_to_running_tasks(const Job& job, Claimant claimant, Claim& claim) const;

  const JobTable& jobs_;
  const NodeTable& nodes_;
  Allocator& allocator_;
  Shares& shares_;
  WaitQueue& queue_;
};

}  // namespace berth::core
