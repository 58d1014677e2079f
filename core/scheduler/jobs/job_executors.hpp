#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "core/scheduler/jobs/job_state.hpp"

namespace berth::core {

/// The set of executors that the tasks of this group run in, unless they run directly on nodes.
std::optional<ExecutorSetId> executor_set_of(const pb::GroupSpec& group);
const pb::ExecutorSpec& executor_spec(const pb::JobSpec& spec, ExecutorSetId set);

/// The executors of one job. An executor is room on a node that the job keeps for as long as a
/// stage that runs in it is under way.
///
/// Invariant: the store has exactly these executors for the job, and `count` counts them by set.
/// `take_changed` leaves out no executor that may have become spare, or able to take a task.
class JobExecutors {
 public:
  explicit JobExecutors(const pb::JobSpec& spec);

  [[nodiscard]] const std::map<ExecutorId, pb::Executor>& all() const { return executors_; }
  [[nodiscard]] std::uint32_t count(ExecutorSetId set) const;
  [[nodiscard]] const Constraint& constraint(ExecutorSetId set) const;

  /// Whether the set's executors must come all at once, which is so while a gang has yet to run
  /// in them. Two jobs that each had some could otherwise wait for each other for ever.
  static bool needs_all(const JobState& job, ExecutorSetId set);
  /// How many more executors the job would take now.
  [[nodiscard]] std::uint32_t wanted(const JobState& job, ExecutorSetId set) const;
  /// Whether the executor is worth keeping even if it is empty.
  [[nodiscard]] bool keeps(const JobState& job, ExecutorId id) const;

  void load(const pb::Executor& executor);
  /// `incarnation` is the store's. It keeps ids apart from those that a restore has forgotten.
  const pb::Executor& add(JobState& job, ExecutorSetId set, pb::Slot slot,
                          std::uint64_t incarnation, Now now, Writes& writes);
  /// The executor takes no more tasks, and is not kept once it is empty.
  void evict(ExecutorId id, Writes& writes);
  void remove(JobState& job, ExecutorId id, Writes& writes);

  void note_change(ExecutorId id) { changed_.insert(id); }
  /// The executors that were noted since the last call, or all if the job's demand has changed.
  std::vector<ExecutorId> take_changed(const JobState& job);

 private:
  struct Set {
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

  std::vector<Set> sets_;
  std::map<ExecutorId, pb::Executor> executors_;
  std::set<ExecutorId> changed_;
  Demand last_demand_;  // At the last `take_changed`.
};

}  // namespace berth::core
