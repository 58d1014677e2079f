#pragma once

#include <functional>
#include <set>
#include <vector>

#include "core/scheduler/api/queries.hpp"
#include "core/scheduler/jobs/job.hpp"

namespace berth::core {

/// Takes back what followed when attempts of a job were given up, so that they are open again.
class Reinstatement {
 public:
  struct Terms {
    /// Whether the attempt's node has it, or may yet turn out to.
    std::function<bool(const pb::Attempt&)> may_exist;
    /// A member of a gang that was given up more than this after the first may have been told to
    /// stop in between.
    Duration longest_gap{0};
  };

  /// Whether the job's memory has all that is needed to decide on the attempt.
  static bool is_at_hand(const Job& job, ContainerId id);
  /// Whether the job has changed, since the store was read, in a way that matters.
  static bool is_outdated(const Job& job, const Remembered& stored);

  /// Decides on `attempts`, and changes nothing. `stored` is empty if they are all at hand.
  Reinstatement(const Job& job, const Remembered& stored, Terms terms,
                const std::vector<ContainerId>& attempts);

  [[nodiscard]] bool is_empty() const { return chosen_.empty(); }

  /// Returns the attempts that are open again, as they were while given up. With one member of a
  /// gang come all the others.
  std::vector<pb::Attempt> apply(Job& job, Now now, Writes& writes) const;

 private:
  [[nodiscard]] const pb::Task* find(const Job& job, TaskId id) const;
  [[nodiscard]] bool may_return(const pb::Attempt& attempt) const;
  [[nodiscard]] std::vector<TaskId> intact_gang(const Job& job, ContainerId member) const;
  pb::Task& take_back(Job& job, TaskId id, Writes& writes) const;
  void mend_outcome(Job& job) const;
  static void reopen(Job& job, pb::Task& task, Writes& writes);
  static void mend_stages(Job& job, Writes& writes);

  const Remembered& stored_;
  Terms terms_;
  std::set<TaskId> chosen_;  // With the members of their gangs that had ended by themselves.
};

}  // namespace berth::core
