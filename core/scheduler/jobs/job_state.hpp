#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/scheduler/jobs/event_log.hpp"
#include "core/scheduler/jobs/job_description.hpp"
#include "core/scheduler/jobs/job_status.hpp"
#include "core/scheduler/jobs/stage_graph.hpp"
#include "core/scheduler/jobs/task_group.hpp"

namespace berth::core {

/// A job's description, status, tasks and events, and the steps by which a task changes. It decides
/// nothing: `Job`, `Gang` and `Reinstatement` choose the steps.
///
///     not begun --open_attempt--> open --close_attempt--> closed --end_task--> ended
///     closed --await_retry--> waiting --open_attempt--> open
///     closed --await_gang--> awaiting its gang --end_task--> ended
///
/// A closed task has to take its next step within the same event. A task that waits or awaits its
/// gang may also end, or wait for a retry, without a new attempt.
///
/// Invariant: the status counts every task in its present state, and each step writes the task and
/// adds its event. So a job that is loaded from the writes equals the one that made them.
class JobState {
 public:
  JobState(JobDescription description, pb::JobStatus status);

  [[nodiscard]] const JobDescription& description() const { return description_; }
  JobDescription& edit_description() { return description_; }
  [[nodiscard]] const pb::JobSpec& spec() const { return description_.spec(); }
  [[nodiscard]] std::uint32_t group_count() const { return description_.group_count(); }
  [[nodiscard]] const pb::GroupSpec& group_spec(std::uint32_t group) const {
    return description_.group_spec(group);
  }

  [[nodiscard]] const pb::JobStatus& status() const { return status_; }
  [[nodiscard]] const pb::GroupProgress& progress(std::uint32_t group) const {
    return status_.groups(static_cast<int>(group));
  }
  /// These two are for what is not a count of tasks, such as a hold.
  pb::JobStatus& edit_status() { return status_; }
  pb::GroupProgress& edit_progress(std::uint32_t group) {
    return *status_.mutable_groups(static_cast<int>(group));
  }

  // ---- Looking at the tasks ----

  [[nodiscard]] const TaskGroup& group(std::uint32_t group) const { return groups_[group]; }
  /// Null unless the task has begun and has not ended for good.
  [[nodiscard]] const pb::Task* find(TaskId id) const;
  /// The tasks in memory of this group and of those that start together with it.
  [[nodiscard]] std::vector<TaskId> tasks_with(std::uint32_t group) const;
  /// The number of open attempts among those.
  [[nodiscard]] std::uint32_t open_with(std::uint32_t group) const;

  /// The number of the group's tasks that have not begun and still may.
  [[nodiscard]] std::uint32_t unopened(std::uint32_t group) const;
  /// The same, and those that wait for a retry.
  [[nodiscard]] std::uint32_t unplaced(std::uint32_t group) const;
  /// How many of those could start now. The tasks of a gang must do so at once.
  [[nodiscard]] std::uint32_t startable(std::uint32_t group) const;
  /// The ids of the attempts that the group would start next, in their order. Retries go first.
  [[nodiscard]] std::vector<ContainerId> next_attempts(std::uint32_t group,
                                                       std::size_t count) const;
  [[nodiscard]] ContainerId next_attempt(std::uint32_t group) const {
    return next_attempts(group, 1).front();
  }

  /// Whether the job is free of holds, quarantine, cancellation and jobs that it waits for.
  [[nodiscard]] bool may_start() const;
  /// The same, and the stages before this one have succeeded.
  [[nodiscard]] bool is_ready(std::uint32_t group) const;
  [[nodiscard]] std::vector<std::string> awaited_stages(std::uint32_t group) const {
    return stages_.awaited_by(spec(), status_, group);
  }

  // ---- The steps of a task ----

  void load_task(const pb::Task& task) { groups_[task.group()].load(task); }

  /// `fed` is the command of a pool's task, and is needed for its first attempt only.
  const pb::Attempt& open_attempt(pb::Attempt attempt, std::optional<pb::FedTask> fed, Now now,
                                  Writes& writes);
  /// Takes in the process, the note and the released devices that a node reports of an open
  /// attempt. Returns whether anything changed.
  bool update_attempt(const pb::ContainerReport& report, Writes& writes);
  /// Takes in the digests of its image and its bitstream. Returns whether either is new.
  bool update_digests(const pb::ContainerReport& report, Writes& writes);
  /// Orders the task's attempt to stop, unless it has ended or has such an order already.
  void order_stop(TaskId id, const EndReason& reason, Duration grace, Writes& writes);
  /// The attempts that were ordered to stop since the last call.
  std::vector<ContainerId> take_stopped() { return std::exchange(stopped_, {}); }

  /// The caller may still add to the task's reason and to the attempt's result.
  pb::Task& close_attempt(TaskId id, pb::ContainerResult result, Now now);
  /// `reason` becomes the task's.
  void await_retry(TaskId id, std::string reason, Writes& writes);
  /// The task counts as ended in this state, but runs again if the rest of its gang has to.
  void await_gang(TaskId id, pb::State state, Writes& writes);
  /// A task that awaits its gang keeps its state. Any other that has not succeeded takes the later
  /// stages along.
  void end_task(TaskId id, pb::State state, Writes& writes);
  void end_retries(std::uint32_t group, pb::State state, Writes& writes);

  /// Cancels the group's tasks that wait, stops those that run, and abandons the later stages.
  void abandon(std::uint32_t group, const EndReason& reason, Writes& writes);
  void abandon_successors(std::uint32_t group) {
    stages_.abandon_successors(spec(), status_, group);
  }

  // ---- The steps back, for an attempt that was given up and counts again ----

  /// Makes a task that waits or awaits its gang a closed one. Returns whether it was waiting.
  bool take_back(TaskId id);
  /// Makes a task that has ended, as the store has it, a closed one.
  void take_back_ended(const pb::Task& stored, Writes& writes);
  /// Opens the last attempt of a closed task again.
  void reopen_attempt(TaskId id, Writes& writes);
  void reconsider_stages() { stages_.reconsider(spec(), status_); }
  /// Of the tasks that have not succeeded, the first in order gives the job its exit code and its
  /// reason. This offers one of them.
  void take_outcome_from(const pb::Task& task);

  // ---- Events and the status ----

  pb::JobEvent& note(pb::JobEvent::Kind kind) { return events_.add(kind, status_); }
  void note(pb::JobEvent::Kind kind, const pb::Executor& executor) {
    events_.add(kind, status_, executor);
  }
  /// Writes the events since the last call, and the status.
  void write_status(Now now, Writes& writes);

 private:
  pb::Task& task_at(TaskId id) { return groups_[id.group].at(id.index); }
  /// Takes back the end of a task if it awaits its gang.
  void leave_gang(pb::Task& task);
  /// Puts the task's title before the text, unless the job has only that task.
  [[nodiscard]] std::string with_title(TaskId id, const std::string& text) const;

  JobDescription description_;
  pb::JobStatus status_;
  StageGraph stages_;
  std::vector<TaskGroup> groups_;
  EventLog events_;
  std::vector<ContainerId> stopped_;
};

}  // namespace berth::core
