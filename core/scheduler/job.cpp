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

void mark_opened(pb::GroupProgress& progress, std::uint32_t position) {
  auto& adopted = *progress.mutable_adopted();
  if (position != progress.opened()) {
    adopted.Add(position);
    std::rotate(std::upper_bound(adopted.begin(), adopted.end() - 1, position), adopted.end() - 1,
                adopted.end());
    return;
  }
  auto next = adopted.begin();
  for (++position; next != adopted.end() && *next == position; ++next) ++position;
  adopted.erase(adopted.begin(), next);
  progress.set_opened(position);
}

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

std::uint32_t Job::unopened(std::uint32_t group) const {
  const auto adopted = status_.groups(static_cast<int>(group)).adopted_size();
  return group_spec(group).count() - opened(group) - static_cast<std::uint32_t>(adopted);
}

Demand Job::demand(std::uint32_t group) const {
  return {group_spec(group).resources(), record_.user().uid(), record_.user().name()};
}

bool Job::has_waiting_task(std::uint32_t group) const {
  return !status_.held() && has_unplaced_task(group);
}

bool Job::has_unplaced_task(std::uint32_t group) const {
  if (status_.has_stop()) return false;
  const auto retry = awaiting_retry_.lower_bound({group, 0});
  return unopened(group) > 0 || (retry != awaiting_retry_.end() && retry->group == group);
}

const pb::Attempt* Job::last_attempt(TaskId id) const {
  const auto task = tasks_.find(id);
  return task == tasks_.end() ? nullptr : &*task->second.attempts().rbegin();
}

const pb::Attempt* Job::open_attempt(ContainerId id) const {
  const pb::Attempt* last = last_attempt(id.task);
  return last != nullptr && id_of(last->assignment()) == id && !last->has_result() ? last : nullptr;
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
         id.task.index < group.first_index() + group.count() &&
         !std::ranges::binary_search(status_.groups(static_cast<int>(id.task.group)).adopted(),
                                     id.task.index - group.first_index());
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
  for (const auto& request :
       group_spec(attempt.assignment().container().group()).resources().devices()) {
    if (!request.bitstream().empty()) launch.set_bitstream(request.bitstream());
  }
  auto& outline = *launch.mutable_outline();
  outline.set_name(spec.name());
  outline.set_submitted_at(record_.submitted_at());
  for (const auto& group : spec.groups()) {
    auto& shape = *outline.add_groups();
    shape.set_name(group.name());
    shape.set_first_index(group.first_index());
    shape.set_count(group.count());
    *shape.mutable_resources() = group.resources();
  }
  return launch;
}

/// The task, ready for a new attempt.
pb::Task& Job::open_task(TaskId id) {
  if (awaiting_retry_.erase(id) == 0) {
    mark_opened(*status_.mutable_groups(static_cast<int>(id.group)),
                id.index - group_spec(id.group).first_index());
  }
  pb::Task& task = tasks_[id];
  task.set_job(record_.id());
  task.set_group(id.group);
  task.set_index(id.index);
  return task;
}

const pb::Attempt& Job::begin_attempt(std::uint32_t group, Placement placement, Now now,
                                      Writes& writes) {
  TaskId task_id{group, group_spec(group).first_index() + opened(group)};
  const auto retry = awaiting_retry_.lower_bound({group, 0});
  if (retry != awaiting_retry_.end() && retry->group == group) task_id = *retry;

  pb::Task& task = open_task(task_id);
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
  auto& devices = *attempt.mutable_assignment()->mutable_devices();
  const auto released = std::ranges::remove_if(devices, [&](const pb::DeviceShare& device) {
    return std::ranges::count(report.released(), device.id()) > 0;
  });
  const bool shrunk = !released.empty();
  devices.erase(released.begin(), devices.end());
  if (!attempt.has_process() && report.has_process()) {
    *attempt.mutable_process() = report.process();
    task.set_state(pb::RUNNING);
    status_.set_running(status_.running() + 1);
    status_.set_state(pb::RUNNING);
    if (status_.started_at() == 0) status_.set_started_at(report.process().started_at());
  } else if (!shrunk && (task.reason() == report.note() ||
                         (!attempt.has_process() && report.note().empty()))) {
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
  return !status_.has_stop() && !record_.outline_only() && refusals <= kMaxRefusals &&
         std::cmp_less_equal(task.attempts_size() - refusals, record_.spec().retries());
}

pb::Task& Job::close_attempt(ContainerId id, pb::ContainerResult result, Now now) {
  pb::Task& task = tasks_.at(id.task);
  if (task.state() == pb::RUNNING) status_.set_running(status_.running() - 1);
  if (result.ended_at() == 0) result.set_ended_at(now.wall_ms);
  task.set_reason(result.reason());
  *task.mutable_attempts()->rbegin()->mutable_result() = std::move(result);
  return task;
}

void Job::end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes) {
  const pb::State state = state_after(result, status_.has_stop());
  pb::Task& task = close_attempt(id, std::move(result), now);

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

void Job::cancel(pb::Cancel::Manner manner, bool by_owner, Now now, Writes& writes) {
  if (!status_.has_stop()) {
    status_.set_reason(by_owner ? "cancelled by its owner" : "cancelled by an admin");
    for (std::uint32_t group = 0; group < group_count(); ++group) {
      status_.set_cancelled(status_.cancelled() + unopened(group));
    }
    status_.set_held(false);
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
  status_.set_held(false);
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
