#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "core/scheduler/jobs/job_state.hpp"

namespace berth::core {

/// The executor group that the tasks of this group run in, or 0 if they run directly on nodes. An
/// executor group stands for one ExecutorSpec of the job; see `kFirstExecutorGroup`.
std::uint32_t executor_group_of(const pb::GroupSpec& group);
const pb::ExecutorSpec& executor_spec(const pb::JobSpec& spec, std::uint32_t executor_group);

/// The executors of one job. An executor is room on a node that the job keeps for as long as a
/// stage that runs in it is under way.
///
/// Invariant: the store has exactly these executors for the job, and `count` counts them by group.
/// `take_changed` leaves out no executor that may have become spare, or able to take a task.
class ExecutorSet {
 public:
  explicit ExecutorSet(const pb::JobSpec& spec);

  [[nodiscard]] const std::map<ContainerId, pb::Executor>& all() const { return executors_; }
  /// The job's executor groups.
  [[nodiscard]] std::vector<std::uint32_t> groups() const;
  [[nodiscard]] std::uint32_t count(std::uint32_t executor_group) const;
  [[nodiscard]] const Constraint& constraint(std::uint32_t executor_group) const;

  /// Whether the group's executors must come all at once, which is so while a gang has yet to run
  /// in them. Two jobs that each had some could otherwise wait for each other for ever.
  static bool needs_all(const JobState& job, std::uint32_t executor_group);
  /// How many more executors the job would take now.
  [[nodiscard]] std::uint32_t wanted(const JobState& job, std::uint32_t executor_group) const;
  /// Whether the executor is worth keeping even if it is empty.
  [[nodiscard]] bool keeps(const JobState& job, ContainerId id) const;

  void load(const pb::Executor& executor);
  /// `incarnation` is the store's. It keeps ids apart from those that a restore has forgotten.
  const pb::Executor& add(JobState& job, pb::Slot slot, std::uint64_t incarnation, Now now,
                          Writes& writes);
  /// The executor takes no more tasks, and is not kept once it is empty.
  void evict(ContainerId id, Writes& writes);
  void remove(JobState& job, ContainerId id, Writes& writes);

  void note_change(ContainerId id) { changed_.insert(id); }
  /// The executors that were noted since the last call, or all if the job's demand has changed.
  std::vector<ContainerId> take_changed(const JobState& job);

 private:
  struct Group {
    Constraint constraint;
    std::uint32_t count = 0;
  };

  /// All that `keeps` and the filling of executors depend on, beyond the executor itself.
  struct Demand {
    struct Stage {
      bool is_ready = false;
      bool has_startable = false;
      bool has_unplaced = false;
      bool has_open = false;

      bool operator==(const Stage&) const = default;
    };

    bool takes_tasks = false;
    std::vector<Stage> stages;
    std::vector<std::uint32_t> executor_counts;

    bool operator==(const Demand&) const = default;
  };

  [[nodiscard]] Demand demand_of(const JobState& job) const;

  std::vector<Group> groups_;
  std::map<ContainerId, pb::Executor> executors_;
  std::set<ContainerId> changed_;
  Demand last_demand_;  // At the last `take_changed`.
};

}  // namespace berth::core
