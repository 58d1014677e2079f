#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "core/model/step.hpp"

namespace berth::core {

/// The newest attempt of a task that has begun.
inline const pb::Attempt& last_attempt_of(const pb::Task& task) {
  return *task.attempts().rbegin();
}

inline pb::Attempt& last_attempt_of(pb::Task& task) {
  return *task.mutable_attempts()->rbegin();
}

inline TaskId id_of(const pb::Task& task) {
  return {task.group(), task.index()};
}

/// The tasks of one group that have begun and have not ended for good, by index. The tasks that
/// have not begun are only a count in the job's status, and the finished ones are in the store.
///
/// Invariant: every task has an attempt, and an attempt's number is its position. `open` counts the
/// tasks whose last attempt has no result, and no such task is among the `retries`.
class TaskGroup {
 public:
  using Tasks = std::map<std::uint32_t, pb::Task>;

  [[nodiscard]] const Tasks& tasks() const { return tasks_; }
  [[nodiscard]] const pb::Task* find(std::uint32_t index) const;
  /// The caller must not add attempts to it, nor set or clear their results.
  pb::Task& at(std::uint32_t index) { return tasks_.at(index); }

  /// The number of attempts that are assigned and have no result.
  [[nodiscard]] std::uint32_t open() const { return open_; }
  /// The indices of the tasks that wait for another attempt.
  [[nodiscard]] const std::set<std::uint32_t>& retries() const { return retries_; }

  /// Takes in a task as the store has it.
  pb::Task& load(pb::Task task);

  /// Adds an attempt to the task that its container names, which must have no open one. Attempts
  /// that its number skips are recorded as lost with the store.
  pb::Task& open_attempt(pb::Attempt attempt, Now now);
  /// Gives the open attempt its result. The caller decides what becomes of the task.
  pb::Task& close_attempt(std::uint32_t index, pb::ContainerResult result);
  /// Takes the last attempt's result away again.
  pb::Task& reopen_attempt(std::uint32_t index);

  void queue_retry(std::uint32_t index) { retries_.insert(index); }
  /// Returns whether the task was waiting.
  bool withdraw_retry(std::uint32_t index) { return retries_.erase(index) > 0; }

  /// For a task with no open attempt.
  pb::Task remove(std::uint32_t index);

 private:
  Tasks tasks_;
  std::set<std::uint32_t> retries_;
  std::uint32_t open_ = 0;
};

}  // namespace berth::core
