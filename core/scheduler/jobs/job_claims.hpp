#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/jobs/executor_set.hpp"

namespace berth::core {

/// What a job asks of the cluster at present. A claimant is a part of the job that waits for room
/// on nodes: a group, the first group of a gang, or an executor group. A group that runs in
/// executors is not one. This is a short-lived view that derives all its answers and keeps none.
class JobClaims {
 public:
  JobClaims(const JobState& job, const ExecutorSet& executors) : job_(job), executors_(executors) {}

  /// All the claimants, whether or not they wait now.
  [[nodiscard]] std::vector<std::uint32_t> claimants() const;

  /// How many times the claimant could make its claim now.
  [[nodiscard]] std::uint32_t waiting(std::uint32_t claimant) const;
  /// How many of those would be put to use at once. An executor may have no task to run.
  [[nodiscard]] std::uint32_t of_use(std::uint32_t claimant) const;

  /// The claim, without `joins` and `avoids`. Those follow from the attributes of `nodes_of`.
  [[nodiscard]] Claim claim(std::uint32_t claimant) const;

  /// The node of each of the claimant's executors or open attempts, up to `most` of them.
  [[nodiscard]] std::vector<std::string> nodes_of(std::uint32_t claimant, std::size_t most) const;
  /// Where earlier attempts at the tasks of its next claim have failed.
  [[nodiscard]] std::set<std::string> nodes_failed_on(std::uint32_t claimant) const;

 private:
  void add_executors(std::uint32_t executor_group, Claim& claim) const;
  void add_tasks(std::uint32_t group, Claim& claim) const;

  const JobState& job_;
  const ExecutorSet& executors_;
};

}  // namespace berth::core
