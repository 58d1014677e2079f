#include "core/scheduler/job.hpp"

#include <algorithm>
#include <csignal>

#include "core/job_spec.hpp"

namespace berth::core {
namespace {

/// Nodes refuse a launch when their view is newer than the scheduler's, which passes. This bound
/// only keeps a fault from placing one task for ever.
constexpr int kMaxRefusals = 20;

pb::State state_after(const pb::ContainerResult& result, bool cancelled) {
  switch (result.outcome()) {
    case pb::ContainerResult::EXITED:
      return result.exit_code() == 0 ? pb::SUCCEEDED : pb::FAILED;
    case pb::ContainerResult::STOPPED:
      return pb::CANCELLED;
    case pb::ContainerResult::UNKNOWN:
      return cancelled ? pb::CANCELLED : pb::LOST;
    case pb::ContainerResult::REFUSED:
      return cancelled ? pb::CANCELLED : pb::FAILED;
    default:
      return pb::FAILED;
  }
}

}  // namespace

Job::Job(pb::JobRecord record) : record_(std::move(record)) {
  status_.set_id(record_.id());
  for (std::uint32_t group = 0; group < group_count(); ++group) status_.add_groups();
}

Job::Job(pb::JobRecord record, pb::JobStatus status)
    : record_(std::move(record)), status_(std::move(status)) {}

void Job::restore_task(const pb::Task& task) {
  const TaskId id{task.group(), task.index()};
  tasks_[id] = task;
  if (task.attempts().rbegin()->has_result()) awaiting_retry_.insert(id);
}

std::uint32_t Job::group_count() const {
  return static_cast<std::uint32_t>(record_.spec().groups_size());
}

const pb::GroupSpec& Job::group_spec(std::uint32_t group) const {
  return record_.spec().groups(static_cast<int>(group));
}

std::uint32_t Job::opened(std::uint32_t group) const {
  return status_.groups(static_cast<int>(group)).opened();
}

Demand Job::demand(std::uint32_t group) const {
  return {group_spec(group).resources(), record_.user().uid()};
}

bool Job::has_waiting_task(std::uint32_t group) const {
  if (status_.has_stop()) return false;
  const auto retry = awaiting_retry_.lower_bound({group, 0});
  return opened(group) < group_spec(group).count() ||
         (retry != awaiting_retry_.end() && retry->group == group);
}

const pb::Attempt* Job::open_attempt(ContainerId id) const {
  const auto task = tasks_.find(id.task);
  if (task == tasks_.end()) return nullptr;
  const pb::Attempt& last = *task->second.attempts().rbegin();
  return id_of(last.assignment()) == id && !last.has_result() ? &last : nullptr;
}

std::vector<const pb::Attempt*> Job::open_attempts() const {
  std::vector<const pb::Attempt*> attempts;
  for (const auto& [id, task] : tasks_) {
    if (!awaiting_retry_.contains(id)) attempts.push_back(&*task.attempts().rbegin());
  }
  return attempts;
}

bool Job::may_yet_begin(ContainerId id) const {
  if (const auto task = tasks_.find(id.task); task != tasks_.end()) {
    return std::cmp_greater(id.attempt, task->second.attempts_size());
  }
  if (status_.has_stop() || id.task.group >= group_count()) return false;
  const auto& group = group_spec(id.task.group);
  return id.task.index >= group.first_index() + opened(id.task.group) &&
         id.task.index < group.first_index() + group.count();
}

pb::Launch Job::launch_for(const pb::Attempt& attempt) const {
  const auto& spec = record_.spec();
  pb::Launch launch;
  *launch.mutable_assignment() = attempt.assignment();
  *launch.mutable_command() = group_spec(attempt.assignment().container().group()).command();
  *launch.mutable_environment() = spec.environment();
  launch.set_working_dir(spec.working_dir());
  launch.set_time_limit_ms(spec.time_limit_ms());
  launch.set_grace_ms(spec.grace_ms());
  launch.set_umask(spec.umask());
  return launch;
}

const pb::Attempt& Job::begin_attempt(std::uint32_t group, Placement placement, Now now,
                                      Writes& writes) {
  TaskId task_id{group, group_spec(group).first_index() + opened(group)};
  const auto retry = awaiting_retry_.lower_bound({group, 0});
  if (retry != awaiting_retry_.end() && retry->group == group) {
    task_id = awaiting_retry_.extract(retry).value();
  } else {
    status_.mutable_groups(static_cast<int>(group))->set_opened(opened(group) + 1);
  }
  pb::Task& task = tasks_[task_id];
  task.set_job(record_.id());
  task.set_group(group);
  task.set_index(task_id.index);
  task.set_reason("starting on " + placement.node);

  pb::Attempt& attempt = *task.add_attempts();
  attempt.set_node(std::move(placement.node));
  attempt.set_assigned_at(now.wall_ms);
  pb::Assignment& assignment = *attempt.mutable_assignment();
  *assignment.mutable_container() =
      to_ref({id(), task_id, static_cast<std::uint32_t>(task.attempts_size())});
  *assignment.mutable_user() = record_.user();
  assignment.set_cpu(group_spec(group).resources().cpu());
  assignment.set_memory_bytes(group_spec(group).resources().memory_bytes());
  for (auto& device : placement.devices) *assignment.add_devices() = std::move(device);
  *put(writes).mutable_task() = task;
  return attempt;
}

bool Job::update_attempt(const pb::ContainerReport& report, Writes& writes) {
  pb::Task& task = tasks_.at(id_of(report.assignment()).task);
  pb::Attempt& attempt = *task.mutable_attempts()->rbegin();
  if (!attempt.has_process()) {
    if (!report.has_process()) return false;
    *attempt.mutable_process() = report.process();
    task.set_state(pb::RUNNING);
    status_.set_running(status_.running() + 1);
    status_.set_state(pb::RUNNING);
    if (status_.started_at() == 0) status_.set_started_at(report.process().started_at());
  } else if (task.reason() == report.note()) {
    return false;
  }
  task.set_reason(report.note());
  *put(writes).mutable_task() = task;
  return true;
}

bool Job::deserves_retry(const pb::Task& task) const {
  const auto refusals = std::ranges::count_if(task.attempts(), [](const pb::Attempt& attempt) {
    return attempt.result().outcome() == pb::ContainerResult::REFUSED;
  });
  return !status_.has_stop() && refusals <= kMaxRefusals &&
         std::cmp_less_equal(task.attempts_size() - refusals, record_.spec().retries());
}

void Job::end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes) {
  pb::Task& task = tasks_.at(id.task);
  if (task.state() == pb::RUNNING) status_.set_running(status_.running() - 1);
  const pb::State state = state_after(result, status_.has_stop());
  if (result.ended_at() == 0) result.set_ended_at(now.wall_ms);
  task.set_reason(result.reason());
  *task.mutable_attempts()->rbegin()->mutable_result() = std::move(result);

  if (state != pb::SUCCEEDED && deserves_retry(task)) {
    task.set_state(pb::PENDING);
    task.set_reason(
        fmt::format("waiting for attempt {}, after: {}", id.attempt + 1, task.reason()));
    awaiting_retry_.insert(id.task);
    *put(writes).mutable_task() = task;
  } else {
    end_task(id.task, state, writes);
  }
  update_state(now);
}

void Job::end_task(TaskId id, pb::State state, Writes& writes) {
  pb::Task task = std::move(tasks_.extract(id).mapped());
  task.set_state(state);
  if (state == pb::SUCCEEDED) status_.set_succeeded(status_.succeeded() + 1);
  if (state == pb::FAILED) status_.set_failed(status_.failed() + 1);
  if (state == pb::CANCELLED) status_.set_cancelled(status_.cancelled() + 1);
  if (state == pb::LOST) status_.set_lost(status_.lost() + 1);
  if (state == pb::CANCELLED) task.set_reason(status_.reason());

  const bool first = !status_.has_outcome_from() || id < id_of(status_.outcome_from()).task;
  if (state != pb::SUCCEEDED && first) {
    const pb::Attempt& last = *task.attempts().rbegin();
    *status_.mutable_outcome_from() = last.assignment().container();
    status_.clear_exit_code();
    if (last.result().has_exit_code()) status_.set_exit_code(last.result().exit_code());
    if (!status_.has_stop()) {
      status_.set_reason(task_count(record_.spec()) == 1
                             ? task.reason()
                             : fmt::format("task {}: {}", id.index, task.reason()));
    }
  }
  *put(writes).mutable_task() = std::move(task);
}

void Job::cancel(pb::Cancel::Manner manner, std::uint32_t by_uid, Now now, Writes& writes) {
  if (!status_.has_stop()) {
    status_.set_reason(by_uid == record_.user().uid() ? "cancelled by its owner"
                                                      : "cancelled by an admin");
    for (std::uint32_t group = 0; group < group_count(); ++group) {
      status_.set_cancelled(status_.cancelled() + group_spec(group).count() - opened(group));
    }
  }
  pb::StopOrder& order = *status_.mutable_stop();
  order.set_serial(order.serial() + 1);
  order.set_signal(manner == pb::Cancel::INTERRUPT ? SIGINT : SIGTERM);
  // A later order never undoes an earlier one, which its node may not have seen yet.
  if (manner == pb::Cancel::KILL) order.set_grace_ms(0);
  if (manner == pb::Cancel::TERMINATE && !order.has_grace_ms()) {
    order.set_grace_ms(record_.spec().grace_ms());
  }
  for (const TaskId id : std::exchange(awaiting_retry_, {})) end_task(id, pb::CANCELLED, writes);
  update_state(now);
}

void Job::update_state(Now now) {
  const auto ended = ended_tasks(status_);
  if (ended < task_count(record_.spec())) {
    status_.set_state(status_.running() + ended > 0 ? pb::RUNNING : pb::PENDING);
    return;
  }
  status_.set_ended_at(now.wall_ms);
  if (status_.cancelled() > 0) {
    status_.set_state(pb::CANCELLED);
  } else if (status_.failed() + status_.lost() > 0) {
    status_.set_state(status_.failed() > 0 ? pb::FAILED : pb::LOST);
  } else {
    status_.set_state(pb::SUCCEEDED);
    status_.set_exit_code(0);
    status_.clear_reason();
  }
}

}  // namespace berth::core
