#pragma once

#include <cstdint>
#include <string>

#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/jobs/job_state.hpp"

namespace berth::core {

/// The rules for tasks that start as one: all tasks of a job with `gang`, or those of a stage with
/// `barrier`. When a member fails, the others are stopped, and all start again or all end. What a
/// gang remembers is stored with its tasks and its first group, so this is a short-lived handle.
///
/// Invariant: until the gang has failed for good, no member's end is final while another member
/// runs or waits. A member that is done awaits the gang, and so can run again with the others.
class Gang {
 public:
  /// The gang that `group` is in.
  Gang(JobState& job, std::uint32_t group) : job_(job), group_(group) {}

  /// Makes the members that the plan puts on one node peers, apart from the observers, which have
  /// no part in the work. Each slot is given the id that its attempt will have.
  static void add_peers(const JobState& job, Plan& plan);

  /// Decides what follows from a member's closed attempt, which by itself would leave the task in
  /// `state`.
  void end_member(const pb::Task& task, pb::State state, Writes& writes);

  /// Has a closed task await the others. After the last main task, the helpers are stopped.
  void await_others(TaskId id, pb::State state, Writes& writes);

  /// Stops the members that run, and has all of them wait to start again.
  void interrupt(const EndReason& reason, Duration grace, Writes& writes);

  /// Makes the members' ends final, if none runs or waits any more.
  void end_if_done(Writes& writes);

 private:
  /// Whether the whole job is the gang, and its main tasks have all succeeded.
  [[nodiscard]] bool only_helpers_remain() const;

  JobState& job_;
  std::uint32_t group_;
};

}  // namespace berth::core
