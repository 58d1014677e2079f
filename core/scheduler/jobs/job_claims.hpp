#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/jobs/job_executors.hpp"

namespace berth::core {

/// What a job asks of the cluster at present. A claimant is a part of the job that waits for room
/// on nodes: a group, the first group of a gang, or a set of executors. A group that runs in
/// executors makes no claim of its own. This is a short-lived view that derives all its answers and
/// keeps none.
class JobClaims {
 public:
  JobClaims(const JobState& job, const JobExecutors& executors)
      : job_(job), executors_(executors) {}

  /// All the claimants, whether or not they wait now.
  [[nodiscard]] std::vector<Claimant> claimants() const;

  /// How many times the claimant could make its claim now.
  [[nodiscard]] std::uint32_t waiting(Claimant claimant) const;
  /// How many of those would be put to use at once. An executor may have no task to run.
  [[nodiscard]] std::uint32_t of_use(Claimant claimant) const;

  /// The claim, without `together_value` and `apart_values_taken`. Those follow from the attributes
  /// of `nodes_of`.
  [[nodiscard]] Claim claim(Claimant claimant) const;

  /// The node of each of the claimant's executors or open attempts, up to `most` of them.
  [[nodiscard]] std::vector<std::string> nodes_of(Claimant claimant, std::size_t most) const;
  /// Where earlier attempts at the tasks of its next claim have failed.
  [[nodiscard]] std::set<std::string> nodes_failed_on(Claimant claimant) const;

 private:
  void add_executors(ExecutorSetId set, Claim& claim) const;
  void add_tasks(std::uint32_t group, Claim& claim) const;

  const JobState& job_;
  const JobExecutors& executors_;
};

}  // namespace berth::core
