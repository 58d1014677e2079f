#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/scheduler/jobs/job_claims.hpp"
#include "core/scheduler/jobs/job_executors.hpp"
#include "core/scheduler/jobs/job_state.hpp"
#include "core/scheduler/jobs/task_feed.hpp"
#include "core/scheduler/queues/priority.hpp"

namespace berth::core {

class Reinstatement;

/// An unfinished job, as the scheduler sees it. It turns what happens to the job into steps of its
/// parts: `JobState` for tasks and status, `Gang`, `JobExecutors` and `TaskFeed`. A method without
/// a comment here is described in the part that it calls.
///
/// Methods write the tasks and executors that they change. The caller calls `write_status` once in
/// each event that has changed the job.
///
/// Invariant: when a method returns, every task has an open attempt, waits, awaits its gang or has
/// ended, and the job is finished exactly if it has no task left to run and takes no more.
class Job {
 public:
  /// A job that has just been submitted.
  explicit Job(pb::JobRecord record);
  /// A job from the store. The `load_` methods add the rest of it.
  Job(pb::JobRecord record, pb::JobStatus status);
  /// A quarantined job in place of one that only a node remembers.
  static Expected<Job> from_outline(const pb::ContainerReport& report);

  void load_task(const pb::Task& task) { state_.load_task(task); }
  void load_executor(const pb::Executor& executor) { executors_.load(executor); }
  void load_queued(const pb::QueuedTask& queued) { feed_.load(queued); }
  void set_files(pb::JobFiles files) { state_.edit_description().set_files(std::move(files)); }

  void set_environment(const Words& entries) { state_.edit_description().set_environment(entries); }

  /// Writes what a new job has besides its status. `submitted` is the record that it was made from.
  void write_description(pb::JobRecord submitted, Writes& writes) const;
  void write_status(Now now, Writes& writes) { state_.write_status(now, writes); }
  pb::JobEvent& note(pb::JobEvent::Kind kind) { return state_.note(kind); }

  // ---- What it is ----

  [[nodiscard]] const JobState& state() const { return state_; }
  [[nodiscard]] JobId id() const { return state_.description().id(); }
  /// The record and its spec come without the job's environment; see `JobDescription`.
  [[nodiscard]] const pb::JobRecord& record() const { return state_.description().record(); }
  [[nodiscard]] const pb::JobSpec& spec() const { return state_.spec(); }
  [[nodiscard]] const pb::JobStatus& status() const { return state_.status(); }
  [[nodiscard]] const pb::JobFiles& files() const { return state_.description().files(); }
  [[nodiscard]] std::size_t bytes() const { return state_.description().bytes(); }
  [[nodiscard]] const Account& account() const { return state_.description().account(); }
  [[nodiscard]] const Priority& priority() const { return priority_; }
  void set_priority(Priority priority) { priority_ = priority; }
  [[nodiscard]] std::uint32_t group_count() const { return state_.group_count(); }
  [[nodiscard]] const pb::GroupSpec& group_spec(std::uint32_t group) const {
    return state_.group_spec(group);
  }
  [[nodiscard]] std::optional<std::uint32_t> gang_of(std::uint32_t group) const {
    return core::gang_of(spec(), group);
  }

  // ---- What it waits for ----

  [[nodiscard]] std::vector<Claimant> claimants() const { return claims().claimants(); }
  [[nodiscard]] std::uint32_t claims_waiting(Claimant claimant) const {
    return claims().waiting(claimant);
  }
  [[nodiscard]] std::uint32_t claims_of_use(Claimant claimant) const {
    return claims().of_use(claimant);
  }
  [[nodiscard]] Claim claim(Claimant claimant) const { return claims().claim(claimant); }
  [[nodiscard]] std::vector<std::string> nodes_of(Claimant claimant, std::size_t most) const {
    return claims().nodes_of(claimant, most);
  }
  [[nodiscard]] std::set<std::string> nodes_failed_on(Claimant claimant) const {
    return claims().nodes_failed_on(claimant);
  }
  [[nodiscard]] std::uint32_t startable(std::uint32_t group) const {
    return state_.startable(group);
  }
  [[nodiscard]] std::uint32_t unplaced(std::uint32_t group) const { return state_.unplaced(group); }
  [[nodiscard]] bool has_unplaced_task() const;
  [[nodiscard]] std::vector<std::string> awaited_stages(std::uint32_t group) const {
    return state_.awaited_stages(group);
  }

  // ---- Attempts ----

  /// The attempt, if it is assigned and has no result.
  [[nodiscard]] const pb::Attempt* open_attempt(ContainerId id) const;
  [[nodiscard]] std::vector<const pb::Attempt*> open_attempts() const;
  /// The number of open attempts in the group, and in the gang that `leader` leads.
  [[nodiscard]] std::uint32_t open_in(std::uint32_t group) const {
    return state_.group(group).open();
  }
  [[nodiscard]] std::uint32_t gang_size(std::uint32_t leader) const {
    return state_.open_with(leader);
  }
  /// The newest attempt of the task, if that has begun and is unfinished.
  [[nodiscard]] const pb::Attempt* last_attempt(TaskId id) const;
  [[nodiscard]] const std::string& reason_of(TaskId id) const {
    return state_.group(id.group).tasks().at(id.index).reason();
  }
  /// Whether the attempt does not exist but still might.
  [[nodiscard]] bool may_yet_begin(ContainerId id) const;
  /// What an open attempt's node has to be told, in order.
  [[nodiscard]] std::vector<pb::StopOrder> stop_orders(const pb::Attempt& attempt) const;

  /// If the plan places a gang, makes its tasks on each node peers. It comes before they begin.
  void add_peers(Plan& plan) const;
  /// Assigns the next waiting task of the slot's group. There must be one.
  const pb::Attempt& begin_attempt(pb::Slot slot, Now now, Writes& writes);
  bool update_attempt(const pb::ContainerReport& report, Writes& writes) {
    return state_.update_attempt(report, writes);
  }
  /// Takes in which image and bitstream an open attempt runs. The first digest of a tag counts for
  /// the whole job, and an attempt that got another is evicted. Returns whether anything changed.
  bool note_images(const pb::ContainerReport& report, Writes& writes);
  /// Takes in that standard input is on its way to an attempt. Returns whether the status changed.
  bool note_input(const pb::SendInput& input);
  /// Gives an open attempt its result. Its task then ends, awaits its gang or waits for a retry.
  void end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes);

  /// Orders an open attempt to stop, with the rest of its gang, and to run again afterwards.
  void evict(ContainerId id, const EndReason& reason, Duration grace, Writes& writes);
  /// The attempts that were ordered to stop since the last call. The caller tells their nodes.
  std::vector<ContainerId> take_evicted() { return state_.take_stopped(); }

  /// Opens the attempts that `chosen` has picked again, and returns them as they were while given
  /// up. A job that had ended goes on.
  std::vector<pb::Attempt> reinstate(const Reinstatement& chosen, Now now, Writes& writes);

  // ---- The job as a whole ----

  /// Ends the waiting tasks and sets the status's stop order, which the caller passes on.
  void cancel(pb::Cancel::Manner manner, const EndReason& reason, Now now, Writes& writes);
  /// Sets a user's hold or, given nothing, releases it.
  void set_hold(std::optional<pb::Hold> hold);
  void stop_waiting_for(JobId other);
  /// Works out the job's state from its counts.
  void update_state(Now now);

  // ---- Executors ----

  [[nodiscard]] const std::map<ExecutorId, pb::Executor>& executors() const {
    return executors_.all();
  }
  /// The set of executors that a group's tasks run in, unless they run directly on nodes.
  [[nodiscard]] std::optional<ExecutorSetId> executors_of(std::uint32_t group) const {
    return executor_set_of(group_spec(group));
  }
  [[nodiscard]] std::uint32_t executor_count(ExecutorSetId set) const {
    return executors_.count(set);
  }
  /// Whether the task runs in an executor that the job still has.
  [[nodiscard]] bool has_executor_of(const pb::Assignment& task) const {
    const auto executor = executor_of(task);
    return executor && executors().contains(*executor);
  }
  [[nodiscard]] bool keeps(ExecutorId executor) const { return executors_.keeps(state_, executor); }
  const pb::Executor& add_executor(ExecutorSetId set, pb::Slot slot, std::uint64_t incarnation,
                                   Now now, Writes& writes);
  void evict_executor(ExecutorId id, Writes& writes) { executors_.evict(id, writes); }
  void remove_executor(ExecutorId id, Writes& writes) { executors_.remove(state_, id, writes); }
  void note_change(ExecutorId executor) { executors_.note_change(executor); }
  std::vector<ExecutorId> take_changed_executors() { return executors_.take_changed(state_); }

  // ---- Pools ----

  /// Whether it is a pool that still takes tasks.
  [[nodiscard]] bool is_open() const { return takes_tasks(spec(), status()); }
  /// Adds the request's tasks, and returns the index of the first.
  Expected<std::uint32_t> feed(const pb::Feed& request, Writes& writes);
  void close(std::string reason, Now now);
  [[nodiscard]] std::size_t queue_memory() const { return feed_.memory(); }

  // ---- After a restore from a backup ----

  /// No task of a quarantined job starts, since it may have run after the backup was made. The
  /// status calls this `held`, which is not a user's `hold`.
  [[nodiscard]] bool is_quarantined() const { return status().held(); }
  void quarantine() { state_.edit_status().set_held(true); }
  /// The waiting tasks of a job from an outline have no command, so they then count as lost.
  void lift_quarantine(Now now, Writes& writes);

  /// Closes an open attempt that may have ended in any way. Its task waits for another.
  void doubt_attempt(ContainerId id, const EndReason& reason, Now now, Writes& writes);
  /// Opens the attempt that `node` reports. It must be one that `may_yet_begin`, of a task with no
  /// open attempt.
  void adopt_attempt(const std::string& node, const pb::ContainerReport& report, Now now,
                     Writes& writes);

 private:
  [[nodiscard]] JobClaims claims() const { return {state_, executors_}; }
  const pb::Attempt& add_attempt(pb::Attempt attempt, Now now, Writes& writes);
  pb::Task& close_attempt(ContainerId id, pb::ContainerResult result, Now now);
  [[nodiscard]] bool has_wrong_image(const pb::Attempt& attempt) const;
  void write_off_unplaced_tasks(Writes& writes);

  JobState state_;
  JobExecutors executors_;
  TaskFeed feed_;
  Priority priority_;
};

}  // namespace berth::core
