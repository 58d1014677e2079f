#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/model/step.hpp"
#include "core/scheduler/jobs/bundle.hpp"
#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/queues/priority.hpp"

namespace berth::core {

/// A restore skips this many of a job's event numbers, since a follower may have seen more than the
/// store has.
inline constexpr std::uint64_t kEventsSkipped = std::uint64_t{1} << 32U;

/// An unfinished job. It holds only the tasks that are placed, wait for another attempt or await
/// their gang: the tasks that have not begun are a count, and the finished ones are in the store.
/// Methods write the tasks and executors that they change; the caller has the status written, once
/// for each event.
class Job {
 public:
  explicit Job(pb::JobRecord record);
  Job(pb::JobRecord record, pb::JobStatus status);
  void restore_task(const pb::Task& task);

  [[nodiscard]] JobId id() const { return JobId{record_.id()}; }
  /// These two lack the job's own environment.
  [[nodiscard]] const pb::JobRecord& record() const { return record_; }
  [[nodiscard]] const pb::JobSpec& spec() const { return record_.spec(); }
  [[nodiscard]] const pb::JobStatus& status() const { return status_; }
  [[nodiscard]] const pb::JobFiles& files() const { return files_; }
  void set_files(pb::JobFiles files) { files_ = std::move(files); }
  [[nodiscard]] std::size_t bytes() const { return record_bytes_ + files_.ByteSizeLong(); }
  [[nodiscard]] const Account& account() const { return account_; }
  [[nodiscard]] const Priority& priority() const { return priority_; }
  void set_priority(Priority priority) { priority_ = priority; }
  [[nodiscard]] std::uint32_t group_count() const {
    return static_cast<std::uint32_t>(groups_.size());
  }
  [[nodiscard]] const pb::GroupSpec& group_spec(std::uint32_t group) const {
    return spec().groups(static_cast<int>(group));
  }

  // ---- Attempts (job.cpp) ----

  /// The attempt, if it is assigned and has no result.
  [[nodiscard]] const pb::Attempt* open_attempt(ContainerId id) const;
  [[nodiscard]] std::vector<const pb::Attempt*> open_attempts() const;

  /// The newest attempt of a task that has begun and is unfinished.
  [[nodiscard]] const pb::Attempt* last_attempt(TaskId id) const;
  [[nodiscard]] const std::string& reason_of(TaskId id) const { return tasks_.at(id).reason(); }
  /// Whether the attempt does not exist but still might.
  [[nodiscard]] bool may_yet_begin(ContainerId id) const;

  /// An encoded Launch, without the staged files. All of a gang must have begun.
  [[nodiscard]] std::string launch_for(const pb::Attempt& attempt) const;

  /// What an open attempt's node has to be told, in order.
  [[nodiscard]] std::vector<pb::StopOrder> stop_orders(const pb::Attempt& attempt) const;

  /// Assigns the next waiting task of the slot's group; there must be one.
  const pb::Attempt& begin_attempt(pb::Slot slot, Now now, Writes& writes);

  /// Takes in the process, the note and the released devices of an open attempt. Returns whether
  /// anything changed.
  bool update_attempt(const pb::ContainerReport& report, Writes& writes);

  /// Takes in which images an open attempt runs. The first digest of a tag holds for the whole job,
  /// and an attempt that got another is evicted. Returns whether anything changed.
  bool note_images(const pb::ContainerReport& report, Writes& writes);
  /// Takes in that standard input is on its way to an attempt. Returns whether the status changed.
  bool note_input(const pb::SendInput& input);
  /// Closes an open attempt. Its task then ends or waits for another.
  void end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes);

  /// Ends the waiting tasks and sets the status's stop order, which the caller passes on.
  void cancel(pb::Cancel::Manner manner, const std::string& reason, Now now, Writes& writes);

  /// Works out the state from the counts.
  void update_state(Now now);

  void set_hold(std::optional<pb::Hold> hold);
  void stop_waiting_for(JobId other);

  // ---- Stages and gangs (job_stages.cpp) ----

  /// The stages that have yet to succeed before this one starts.
  [[nodiscard]] std::vector<std::string> awaited_stages(std::uint32_t group) const;

  [[nodiscard]] std::optional<std::uint32_t> gang_of(std::uint32_t group) const;

  [[nodiscard]] std::uint32_t open_in(std::uint32_t group) const { return groups_[group].open; }

  /// The open attempts of the gang that this group leads.
  [[nodiscard]] std::uint32_t gang_size(std::uint32_t leader) const;

  /// Orders an open attempt to stop, with the rest of its gang, and to run again afterwards.
  void evict(ContainerId id, const std::string& reason, Duration grace, Writes& writes);

  /// The attempts that were ordered to stop since the last call, which the caller passes on.
  std::vector<ContainerId> take_evicted() { return std::exchange(evicted_, {}); }

  // ---- What it waits for (job_claims.cpp) ----

  /// All the groups that may ever wait for room on nodes; see GroupId.
  [[nodiscard]] std::vector<std::uint32_t> claimants() const;

  /// How many times such a group could make its claim now.
  [[nodiscard]] std::uint32_t claims_waiting(std::uint32_t claimant) const;

  /// Of those, the ones that would be put to use at once: an executor may have no task to run.
  [[nodiscard]] std::uint32_t claims_of_use(std::uint32_t claimant) const;

  /// Without `joins` and `avoids`, which follow from `nodes_of`.
  [[nodiscard]] Claim claim(std::uint32_t claimant) const;
  [[nodiscard]] std::vector<std::string> nodes_of(std::uint32_t claimant, std::size_t most) const;

  /// Where earlier attempts at the tasks of its next claim have failed.
  [[nodiscard]] std::set<std::string> nodes_failed_on(std::uint32_t claimant) const;
  /// The tasks of a group that could start now. Those of a gang must do so at once.
  [[nodiscard]] std::uint32_t startable(std::uint32_t group) const;

  /// The tasks that have neither ended nor an open attempt.
  [[nodiscard]] std::uint32_t unplaced(std::uint32_t group) const;

  // ---- Executors (job_executors.cpp) ----

  [[nodiscard]] const std::map<ContainerId, pb::Executor>& executors() const { return executors_; }
  void restore_executor(const pb::Executor& executor);
  const pb::Executor& add_executor(pb::Slot slot, std::uint64_t incarnation, Now now,
                                   Writes& writes);
  void evict_executor(ContainerId id, Writes& writes);
  void remove_executor(ContainerId id, Writes& writes);

  /// The executor group that a group's tasks run in, or 0.
  [[nodiscard]] std::uint32_t executors_of(std::uint32_t group) const;
  [[nodiscard]] std::uint32_t executors_held(std::uint32_t executor_group) const;

  /// Whether an empty one is still worth holding.
  [[nodiscard]] bool keeps(ContainerId executor) const;

  /// The executors in which something may have changed since the last call.
  void note_change(ContainerId executor) { changed_executors_.insert(executor); }
  std::vector<ContainerId> take_changed_executors();

  // ---- Pools (job_pool.cpp) ----

  /// Whether it still takes tasks.
  [[nodiscard]] bool is_open() const {
    return spec().has_pool() && !status_.closed() && !status_.has_stop();
  }
  /// Returns the first task's index.
  Expected<std::uint32_t> feed(const pb::Feed& request, Writes& writes);
  void restore_queued(const pb::QueuedTask& queued);
  void close(std::string reason, Now now);
  /// About how much memory the tasks that have not begun take, or a request's would.
  [[nodiscard]] std::size_t queue_memory() const;
  static std::size_t queue_memory(const pb::Feed& request);

  // ---- Events (job_events.cpp) ----

  pb::JobEvent& note(pb::JobEvent::Kind kind);

  // ---- In the store (job_records.cpp) ----

  /// Writes what a new job has besides its status.
  void write_description(Writes& writes);
  void restore_bundle(const pb::Bundle& stored) { bundle_.emplace(stored); }
  /// Writes the status, and the events since the last call.
  void write_status(Now now, Writes& writes);
  [[nodiscard]] bool is_bundled() const { return bundle_.has_value(); }
  /// Whether the store has nothing of it but its record and its status.
  [[nodiscard]] bool has_two_records() const;

  // ---- After a restore (job_adoption.cpp) ----

  /// A held job for one that only a node remembers.
  static Expected<Job> from_outline(const pb::ContainerReport& report);

  [[nodiscard]] bool has_unplaced_task() const;

  /// Closes an open attempt that may have ended in any way. Its task waits for the release.
  void doubt_attempt(ContainerId id, std::string reason, Now now, Writes& writes);

  /// Opens the attempt that `node` reports. It must be one that `may_yet_begin`, of a task with no
  /// open attempt.
  void adopt_attempt(const std::string& node, const pb::ContainerReport& report, Now now,
                     Writes& writes);

  void hold_for_restore() { status_.set_held(true); }
  /// Lifts the restore's hold. What cannot be started, for want of a command, is lost.
  void release(Now now, Writes& writes);

 private:
  friend class Reinstatement;

  using Tasks = std::map<TaskId, pb::Task>;

  struct Group {
    std::uint64_t predecessors = 0;
    Constraint constraint;
    std::uint32_t open = 0;           // Attempts.
    std::set<std::uint32_t> retries;  // The indices of the tasks that wait for another attempt.
  };

  struct ExecutorGroup {
    Constraint constraint;
    std::uint32_t held = 0;
  };

  [[nodiscard]] const pb::GroupProgress& progress(std::uint32_t group) const {
    return status_.groups(static_cast<int>(group));
  }
  pb::GroupProgress& edit_progress(std::uint32_t group) {
    return *status_.mutable_groups(static_cast<int>(group));
  }
  [[nodiscard]] std::uint32_t unopened(std::uint32_t group) const;
  pb::Task& open_task(TaskId id, Writes& writes);
  pb::Task& close_attempt(ContainerId id, pb::ContainerResult result, Now now);
  [[nodiscard]] bool deserves_retry(const pb::Task& task) const;
  [[nodiscard]] bool has_wrong_image(const pb::Attempt& attempt) const;
  [[nodiscard]] bool has_spent_input(const pb::Attempt& attempt) const;
  void await_retry(pb::Task& task, std::string reason, Writes& writes);
  void count_task(const pb::Task& task, int sign);
  void end_task(TaskId id, pb::State state, Writes& writes);
  void take_outcome_from(const pb::Task& task);
  void end_waiting_tasks(std::uint32_t group, pb::State state, Writes& writes);
  [[nodiscard]] std::string title_of(TaskId id) const;
  void note(pb::JobEvent::Kind kind, const pb::Task& task);
  void note(pb::JobEvent::Kind kind, const pb::Slot& executor);
  pb::FedTask take_queued(std::uint32_t index, Writes& writes);
  void write_record(Writes& writes) const;
  void write_task(const pb::Task& task, Writes& writes) const;
  void write_finished_task(pb::Task task, Writes& writes);

  [[nodiscard]] std::vector<std::uint32_t> members_of(std::uint32_t group) const;
  [[nodiscard]] std::vector<TaskId> tasks_with(std::uint32_t group) const;
  [[nodiscard]] bool only_helpers_remain() const;
  void await_gang(pb::Task& task, pb::State state, Writes& writes);
  void end_in_gang(pb::Task& task, pb::State state, Writes& writes);
  void interrupt(std::uint32_t group, const std::string& reason, Duration grace, Writes& writes);
  void order_stop(pb::Task& task, const std::string& reason, Duration grace, Writes& writes);
  void leave_gang(pb::Task& task);
  void close_gang(std::uint32_t group, Writes& writes);
  void abandon(std::uint32_t group, const std::string& reason, Writes& writes);
  void abandon_successors(std::uint32_t group, Writes& writes);

  [[nodiscard]] bool may_start() const;
  [[nodiscard]] bool is_ready(std::uint32_t group) const;
  [[nodiscard]] const pb::ExecutorSpec& executor_spec(std::uint32_t executor_group) const;
  [[nodiscard]] bool needs_all(std::uint32_t executor_group) const;
  [[nodiscard]] std::uint32_t executors_wanted(std::uint32_t executor_group) const;

  pb::JobRecord record_;
  std::string environment_;       // An encoded JobSpec, in a third of the memory of a parsed one.
  std::size_t record_bytes_ = 0;  // Of those two, when the job was made.
  pb::JobStatus status_;
  pb::JobFiles files_;
  Account account_;
  Priority priority_;
  std::vector<Group> groups_;
  Tasks tasks_;
  std::vector<ContainerId> evicted_;
  std::vector<ExecutorGroup> executor_groups_;
  std::map<ContainerId, pb::Executor> executors_;
  std::set<ContainerId> changed_executors_;
  std::map<std::uint32_t, pb::FedTask> queued_;  // By index.
  std::size_t queued_bytes_ = 0;
  pb::JobEvents events_;  // Not yet written.
  std::optional<Bundle> bundle_;
  std::string last_situation_;  // Of the stages and executor groups; a change concerns them all.
};

/// What a task becomes if it ends with this result.
pb::State state_after(const pb::ContainerResult& result, bool cancelled);

/// The first group of the gang that this group's tasks are in, if they are.
std::optional<std::uint32_t> gang_of(const pb::JobSpec& spec, std::uint32_t group);

/// The jobs that it is to come after.
std::set<std::uint64_t> dependencies_of(const pb::JobSpec& spec);

/// Notes that the task at this position in its group has a record.
void mark_opened(pb::GroupProgress& progress, std::uint32_t position);

}  // namespace berth::core
