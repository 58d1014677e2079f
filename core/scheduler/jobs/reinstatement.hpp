#pragma once

#include <functional>
#include <set>
#include <vector>

#include "core/scheduler/api/queries.hpp"
#include "core/scheduler/jobs/job_state.hpp"

namespace berth::core {

/// The attempts of a silent node are given up, and their tasks wait for a retry or end as lost. If
/// the node returns before anything has taken their place, they can count again. This picks those
/// attempts, and takes back what followed from giving them up.
///
/// Invariant: a gang returns whole or not at all, and nothing of a cancelled job returns.
class Reinstatement {
 public:
  struct Terms {
    /// Whether the attempt's node has it, or may yet turn out to.
    std::function<bool(const pb::Attempt&)> may_exist;
    /// A member of a gang that was given up more than this after the first may have been told to
    /// stop in between.
    Duration longest_gap{0};
  };

  /// Whether the attempt can be decided on without reading the store.
  static bool is_at_hand(const JobState& job, ContainerId id);
  /// Whether the job has changed, since the store was read, in a way that matters.
  static bool is_outdated(const JobState& job, const StoredAttempts& stored);

  /// Decides on `attempts`, and changes nothing. `stored` is empty if they are all at hand, and
  /// must outlive this object.
  Reinstatement(const JobState& job, const StoredAttempts& stored, Terms terms,
                const std::vector<ContainerId>& attempts);

  [[nodiscard]] bool is_empty() const { return chosen_.empty(); }

  /// Returns the attempts that are open again, as they were while given up. `Job::reinstate` calls
  /// this, and then works out the job's state anew.
  std::vector<pb::Attempt> apply(JobState& job, Writes& writes) const;

 private:
  /// Looks in the job's memory, and then among the tasks from the store.
  [[nodiscard]] const pb::Task* find(const JobState& job, TaskId id) const;
  [[nodiscard]] bool may_return(const pb::Attempt& attempt) const;
  /// The members that no longer run, if none of the gang has failed or heard an order to stop.
  [[nodiscard]] std::vector<TaskId> intact_gang(const JobState& job, ContainerId member) const;
  void take_back(JobState& job, TaskId id, Writes& writes) const;
  /// If a task that returns gave the job its exit code and reason, the next failure gives them.
  void choose_outcome_again(JobState& job) const;

  const StoredAttempts& stored_;
  Terms terms_;
  std::set<TaskId> chosen_;  // With the members of their gangs that had ended by themselves.
};

}  // namespace berth::core
