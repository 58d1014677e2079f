#include "core/scheduler/jobs/task_group.hpp"
#include "core/scheduler/jobs/end_reason.hpp"

namespace berth::core {

const pb::Task* TaskGroup::find(std::uint32_t index) const {
  const auto found = tasks_.find(index);
  return found == tasks_.end() ? nullptr : &found->second;
}

pb::Task& TaskGroup::load(pb::Task task) {
  const std::uint32_t index = task.index();
  if (!last_attempt_of(task).has_result()) {
    ++open_;
  } else if (!task.awaits_gang()) {
    retries_.insert(index);
  }
  return tasks_[index] = std::move(task);
}

pb::Task& TaskGroup::open_attempt(pb::Attempt attempt, Now now) {
  const ContainerId id = id_of(attempt.assignment());
  pb::Task& task = tasks_[id.task.index];
  task.set_job(number(id.job));
  task.set_group(id.task.group);
  task.set_index(id.task.index);
  for (auto skipped = static_cast<std::uint32_t>(task.attempts_size()) + 1; skipped < id.attempt;
       ++skipped) {
    pb::Attempt& forgotten = *task.add_attempts();
    *forgotten.mutable_assignment()->mutable_container() = to_ref({id.job, id.task, skipped});
    pb::ContainerResult& result = *forgotten.mutable_result();
    result.set_outcome(pb::ContainerResult::UNKNOWN);
    set_end(result, ending::record_lost());
    result.set_output_bytes(0);
    result.set_ended_at(now.wall_ms);
  }
  *task.add_attempts() = std::move(attempt);
  retries_.erase(id.task.index);
  ++open_;
  return task;
}

pb::Task& TaskGroup::close_attempt(std::uint32_t index, pb::ContainerResult result) {
  pb::Task& task = tasks_.at(index);
  *last_attempt_of(task).mutable_result() = std::move(result);
  --open_;
  return task;
}

pb::Task& TaskGroup::reopen_attempt(std::uint32_t index) {
  pb::Task& task = tasks_.at(index);
  last_attempt_of(task).clear_result();
  retries_.erase(index);
  ++open_;
  return task;
}

pb::Task TaskGroup::remove(std::uint32_t index) {
  retries_.erase(index);
  return std::move(tasks_.extract(index).mapped());
}

}  // namespace berth::core
