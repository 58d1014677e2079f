#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/result.hpp"
#include "core/scheduler/placement.hpp"
#include "core/step.hpp"

namespace berth::core {

/// An unfinished job. It holds only the tasks that are placed or wait for another attempt: the
/// tasks that have not begun are a count, and the finished ones are in the store.
/// Methods write the tasks that they change; the caller writes the status, once for each event.
class Job {
 public:
  explicit Job(pb::JobRecord record);
  Job(pb::JobRecord record, pb::JobStatus status);
  void restore_task(const pb::Task& task);

  [[nodiscard]] JobId id() const { return JobId{record_.id()}; }
  [[nodiscard]] const pb::JobRecord& record() const { return record_; }
  [[nodiscard]] const pb::JobStatus& status() const { return status_; }
  [[nodiscard]] std::uint32_t group_count() const;
  [[nodiscard]] Demand demand(std::uint32_t group) const;
  [[nodiscard]] bool has_waiting_task(std::uint32_t group) const;

  /// The attempt, if it is assigned and has no result.
  [[nodiscard]] const pb::Attempt* open_attempt(ContainerId id) const;
  [[nodiscard]] std::vector<const pb::Attempt*> open_attempts() const;

  /// The newest attempt of a task that has begun and is unfinished.
  [[nodiscard]] const pb::Attempt* last_attempt(TaskId id) const;
  /// Whether the attempt does not exist but still might.
  [[nodiscard]] bool may_yet_begin(ContainerId id) const;

  [[nodiscard]] pb::Launch launch_for(const pb::Attempt& attempt) const;

  /// Assigns the group's next waiting task; there must be one.
  const pb::Attempt& begin_attempt(std::uint32_t group, Placement placement, Now now,
                                   Writes& writes);

  /// Takes in the process, the note and the released devices of an open attempt. Returns whether
  /// anything changed.
  bool update_attempt(const pb::ContainerReport& report, Writes& writes);

  /// Closes an open attempt. Its task then ends or waits for another.
  void end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes);

  /// Ends the waiting tasks and sets the status's stop order, which the caller passes on.
  void cancel(pb::Cancel::Manner manner, bool by_owner, Now now, Writes& writes);

  /// Works out the state from the counts.
  void update_state(Now now);

  // ---- After a restore (job_adoption.cpp) ----

  /// A held job for one that only a node remembers.
  static Result<Job> from_outline(const pb::ContainerReport& report);

  /// Whether any task has neither ended nor an open attempt.
  [[nodiscard]] bool has_unplaced_task() const;

  /// Closes an open attempt that may have ended in any way. Its task waits for the release.
  void doubt_attempt(ContainerId id, std::string reason, Now now, Writes& writes);

  /// Opens the attempt that `node` reports. It must be one that `may_yet_begin`, of a task with no
  /// open attempt.
  void adopt_attempt(const std::string& node, const pb::ContainerReport& report, Now now,
                     Writes& writes);

  /// Lifts the hold. What cannot be started, for want of a command, is lost.
  void release(Now now, Writes& writes);

 private:
  [[nodiscard]] const pb::GroupSpec& group_spec(std::uint32_t group) const;
  [[nodiscard]] std::uint32_t opened(std::uint32_t group) const;
  [[nodiscard]] std::uint32_t unopened(std::uint32_t group) const;
  [[nodiscard]] bool has_unplaced_task(std::uint32_t group) const;
  pb::Task& open_task(TaskId id);
  pb::Task& close_attempt(ContainerId id, pb::ContainerResult result, Now now);
  [[nodiscard]] bool deserves_retry(const pb::Task& task) const;
  void end_task(TaskId id, pb::State state, Writes& writes);

  pb::JobRecord record_;
  pb::JobStatus status_;
  std::map<TaskId, pb::Task> tasks_;
  std::set<TaskId> awaiting_retry_;
};

/// Notes that the task at this position in its group has a record.
void mark_opened(pb::GroupProgress& progress, std::uint32_t position);

}  // namespace berth::core
