#include "core/scheduler/jobs/job.hpp"

#include <algorithm>
#include <csignal>

#include "core/model/users.hpp"
#include "core/scheduler/settings.hpp"
#include "core/spec/stages.hpp"

namespace berth::core {
namespace {

/// Nodes refuse a launch when their view is newer than the scheduler's, which passes. This bound
/// only keeps a fault from placing one task for ever.
constexpr int kMaxRefusals = 20;
/// As for a process that SIGTERM has ended.
constexpr int kTerminatedCode = 128 + SIGTERM;

/// Joins two clauses of a reason, either of which may be empty.
std::string joined(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + "; " + second;
}

/// Whether the reason has the clause already. Both may begin with the title of a task.
bool tells_of(std::string_view reason, std::string_view clause) {
  const std::size_t title = clause.find(": ");
  if (title != clause.npos && reason.starts_with(clause.substr(0, title + 2)))
    clause.remove_prefix(title + 2);
  return reason.find(clause) != reason.npos;
}

pb::JobStatus first_status(const pb::JobRecord& record) {
  const pb::JobSpec& spec = record.spec();
  pb::JobStatus status;
  status.set_id(record.id());
  for (int i = 0; i < spec.groups_size(); ++i) status.add_groups();
  const auto awaited = dependencies_of(spec);
  status.mutable_waits_for()->Add(awaited.begin(), awaited.end());
  if (spec.hold()) {
    status.mutable_hold()->set_by(label_of(record.user()));
    status.mutable_hold()->set_by_owner(true);
  }
  return status;
}

/// It was checked when the job was submitted.
Constraint constraint_of(const pb::Resources& resources) {
  return Constraint::parse(resources.constraint()).value_or(Constraint());
}

}  // namespace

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

std::set<std::uint64_t> dependencies_of(const pb::JobSpec& spec) {
  std::set<std::uint64_t> ids(spec.after_ok().begin(), spec.after_ok().end());
  ids.insert(spec.after_any().begin(), spec.after_any().end());
  return ids;
}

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

Job::Job(pb::JobRecord record) : Job(std::move(record), {}) {
  status_ = first_status(record_);
}

Job::Job(pb::JobRecord record, pb::JobStatus status)
    : record_(std::move(record)),
      status_(std::move(status)),
      account_{spec().queue().empty() ? kDefaultQueue : spec().queue(), label_of(record_.user())} {
  pb::JobSpec packed;
  packed.mutable_environment()->Swap(record_.mutable_spec()->mutable_environment());
  environment_ = packed.SerializeAsString();
  record_bytes_ = record_.ByteSizeLong() + environment_.size();
  for (const auto& group : spec().groups())
    groups_.push_back({predecessors_of(spec(), group), constraint_of(group.resources())});
  for (const auto& executors : spec().executors())
    executor_groups_.push_back({constraint_of(executors.resources())});
}

void Job::restore_task(const pb::Task& task) {
  tasks_[{task.group(), task.index()}] = task;
  if (!task.attempts().rbegin()->has_result()) {
    ++groups_[task.group()].open;
  } else if (!task.awaits_gang()) {
    groups_[task.group()].retries.insert(task.index());
  }
}

std::uint32_t Job::unopened(std::uint32_t group) const {
  if (status_.has_stop() || !progress(group).abandoned().empty()) return 0;
  return group_spec(group).count() - progress(group).opened() -
         static_cast<std::uint32_t>(progress(group).adopted_size());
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
    if (!task.attempts().rbegin()->has_result()) attempts.push_back(&*task.attempts().rbegin());
  }
  return attempts;
}

bool Job::may_yet_begin(ContainerId id) const {
  if (const auto task = tasks_.find(id.task); task != tasks_.end()) {
    return std::cmp_greater(id.attempt, task->second.attempts_size());
  }
  if (id.task.group >= group_count() || unopened(id.task.group) == 0) return false;
  const auto& group = group_spec(id.task.group);
  return id.task.index >= group.first_index() + progress(id.task.group).opened() &&
         id.task.index < group.first_index() + group.count() &&
         !std::ranges::binary_search(progress(id.task.group).adopted(),
                                     id.task.index - group.first_index());
}

std::vector<pb::StopOrder> Job::stop_orders(const pb::Attempt& attempt) const {
  std::vector<pb::StopOrder> orders;
  if (attempt.has_eviction()) orders.push_back(attempt.eviction().order());
  if (status_.has_stop()) orders.push_back(status_.stop());
  std::ranges::sort(orders, {}, &pb::StopOrder::serial);
  return orders;
}

/// The task, ready for a new attempt.
pb::Task& Job::open_task(TaskId id, Writes& writes) {
  if (const auto known = tasks_.find(id); known != tasks_.end()) {
    leave_gang(known->second);
    groups_[id.group].retries.erase(id.index);
  } else {
    mark_opened(edit_progress(id.group), id.index - group_spec(id.group).first_index());
  }
  ++groups_[id.group].open;
  pb::Task& task = tasks_[id];
  task.set_job(record_.id());
  task.set_group(id.group);
  task.set_index(id.index);
  if (queued_.contains(id.index)) *task.mutable_fed() = take_queued(id.index, writes);
  return task;
}

const pb::Attempt& Job::begin_attempt(pb::Slot slot, Now now, Writes& writes) {
  const std::uint32_t group = slot.assignment().container().group();
  const auto& retries = groups_[group].retries;
  const TaskId task_id{group, retries.empty()
                                  ? group_spec(group).first_index() + progress(group).opened()
                                  : *retries.begin()};
  pb::Task& task = open_task(task_id, writes);
  task.set_reason("starting on " + slot.node());

  pb::Attempt& attempt = *task.add_attempts();
  attempt.set_node(slot.node());
  attempt.set_assigned_at(now.wall_ms);
  pb::Assignment& assignment = *attempt.mutable_assignment() =
      std::move(*slot.mutable_assignment());
  *assignment.mutable_container() =
      to_ref({id(), task_id, static_cast<std::uint32_t>(task.attempts_size())});
  *assignment.mutable_user() = record_.user();
  write_task(task, writes);
  note(pb::JobEvent::TASK_ASSIGNED, task);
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
  const std::string& reason = report.note().empty() ? attempt.eviction().reason() : report.note();
  devices.erase(released.begin(), devices.end());
  if (!attempt.has_process() && report.has_process()) {
    *attempt.mutable_process() = report.process();
    task.set_state(pb::RUNNING);
    count_task(task, 1);
    note(pb::JobEvent::TASK_STARTED, task);
    status_.set_state(pb::RUNNING);
    if (status_.started_at() == 0) status_.set_started_at(report.process().started_at());
  } else if (!shrunk && (task.reason() == reason || (!attempt.has_process() && reason.empty()))) {
    return false;
  }
  task.set_reason(reason);
  write_task(task, writes);
  return true;
}

bool Job::has_wrong_image(const pb::Attempt& attempt) const {
  return !attempt.image_digest().empty() &&
         attempt.image_digest() !=
             progress(attempt.assignment().container().group()).image_digest();
}

bool Job::note_images(const pb::ContainerReport& report, Writes& writes) {
  const ContainerId id = id_of(report.assignment());
  pb::Task& task = tasks_.at(id.task);
  pb::Attempt& attempt = *task.mutable_attempts()->rbegin();
  const auto is_news = [](const std::string& said, const std::string& known) {
    return !said.empty() && known.empty();
  };
  const bool new_digest = is_news(report.image_digest(), attempt.image_digest());
  const bool new_bitstream = is_news(report.bitstream_sha256(), attempt.bitstream_sha256());
  if (!new_digest && !new_bitstream) return false;
  if (new_digest) attempt.set_image_digest(report.image_digest());
  if (new_bitstream) attempt.set_bitstream_sha256(report.bitstream_sha256());
  write_task(task, writes);
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (group_spec(group).image() == group_spec(id.task.group).image() &&
        progress(group).image_digest().empty())
      edit_progress(group).set_image_digest(attempt.image_digest());
  }
  if (has_wrong_image(attempt))
    evict(id, "stopped, because the image's tag moved while the job started", Duration(0), writes);
  return true;
}

bool Job::note_input(const pb::SendInput& input) {
  if (input.session() != 0 || input.bytes().empty()) return false;
  const bool spends = !input.repeatable() && !status_.input_spent();
  if (status_.had_input() && !spends) return false;
  status_.set_had_input(true);
  if (spends) status_.set_input_spent(true);
  return true;
}

/// An attempt that never started has read nothing, and its sender turns to the next.
bool Job::has_spent_input(const pb::Attempt& attempt) const {
  return status_.input_spent() &&
         (attempt.has_process() || attempt.result().outcome() != pb::ContainerResult::REFUSED);
}

/// For a task whose last attempt did not succeed. A gang counts its retries as one.
bool Job::deserves_retry(const pb::Task& task) const {
  if (status_.has_stop() || record_.outline_only() || !progress(task.group()).abandoned().empty())
    return false;
  const auto is_refusal = [](const pb::Attempt& attempt) {
    return attempt.result().outcome() == pb::ContainerResult::REFUSED;
  };
  const auto counts = [&](const pb::Attempt& attempt) {
    return !is_refusal(attempt) && !attempt.has_eviction();
  };
  const pb::Attempt& last = *task.attempts().rbegin();
  if (has_spent_input(last)) return false;
  // A node that is at fault takes no work until it is well, which bounds such refusals.
  const auto is_unexplained = [&](const pb::Attempt& attempt) {
    return is_refusal(attempt) && !attempt.result().node_at_fault();
  };
  if (!counts(last))
    return last.has_eviction() ||
           std::ranges::count_if(task.attempts(), is_unexplained) <= kMaxRefusals;
  if (const auto leader = gang_of(task.group()))
    return progress(*leader).restarts() < spec().retries();
  return std::cmp_less_equal(std::ranges::count_if(task.attempts(), counts), spec().retries());
}

pb::Task& Job::close_attempt(ContainerId id, pb::ContainerResult result, Now now) {
  pb::Task& task = tasks_.at(id.task);
  pb::Attempt& attempt = *task.mutable_attempts()->rbegin();
  --groups_[id.task.group].open;
  if (attempt.assignment().has_executor()) note_change(id_of(attempt.assignment().executor()));
  count_task(task, -1);
  if (result.ended_at() == 0) result.set_ended_at(now.wall_ms);
  if (attempt.has_eviction() && result.outcome() == pb::ContainerResult::STOPPED)
    result.set_reason(attempt.eviction().reason());
  result.set_reason(joined(result.reason(), result.killed()));
  if (result.files_kept() > 0) status_.set_attempts_with_files(status_.attempts_with_files() + 1);
  if (result.output_cut() > 0) status_.set_attempts_cut(status_.attempts_cut() + 1);
  task.set_reason(result.reason());
  *attempt.mutable_result() = std::move(result);
  return task;
}

void Job::end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes) {
  // Whatever it has made came from another image than the rest of the job.
  if (has_wrong_image(*open_attempt(id))) result.set_outcome(pb::ContainerResult::STOPPED);
  pb::State state = state_after(result, status_.has_stop());
  pb::Task& task = close_attempt(id, std::move(result), now);
  if (pb::Attempt& last = *task.mutable_attempts()->rbegin();
      state != pb::SUCCEEDED && !status_.has_stop() && has_spent_input(last) &&
      (last.has_eviction() || spec().retries() > 0)) {
    task.set_reason(joined(task.reason(),
                           "it is not run again, because its standard input cannot "
                           "be read a second time"));
    if (state == pb::CANCELLED) state = pb::FAILED;
    if (last.result().has_exit_code() && last.result().exit_code() == 0)
      last.mutable_result()->set_exit_code(kTerminatedCode);
  }
  if (gang_of(id.task.group)) {
    end_in_gang(task, state, writes);
  } else if (state != pb::SUCCEEDED && deserves_retry(task)) {
    await_retry(task, task.reason(), writes);
  } else {
    end_task(id.task, state, writes);
  }
  update_state(now);
}

void Job::await_retry(pb::Task& task, std::string reason, Writes& writes) {
  leave_gang(task);
  task.set_state(pb::PENDING);
  task.set_reason(fmt::format("waiting for attempt {}, after: {}", task.attempts_size() + 1,
                              std::move(reason)));
  groups_[task.group()].retries.insert(task.index());
  note(pb::JobEvent::TASK_RETRYING, task);
  write_task(task, writes);
}

std::string Job::title_of(TaskId id) const {
  if (spec().has_training()) return fmt::format("{}-{}", group_spec(id.group).name(), id.index);
  if (group_count() == 1) return fmt::format("task {}", id.index);
  return fmt::format("task {} of {}", id.index, group_spec(id.group).name());
}

/// Counts the task in its present state, or with -1 takes that back.
void Job::count_task(const pb::Task& task, int sign) {
  const auto step = static_cast<std::uint32_t>(sign);
  if (task.state() == pb::RUNNING) {
    status_.set_running(status_.running() + step);
    // A job from a store without this count has none to take back.
    const std::uint32_t running = progress(task.group()).running();
    edit_progress(task.group()).set_running(sign < 0 && running == 0 ? 0 : running + step);
  }
  if (task.state() == pb::SUCCEEDED) status_.set_succeeded(status_.succeeded() + step);
  if (task.state() == pb::FAILED) status_.set_failed(status_.failed() + step);
  if (task.state() == pb::CANCELLED) status_.set_cancelled(status_.cancelled() + step);
  if (task.state() == pb::LOST) status_.set_lost(status_.lost() + step);
  if (task.excused()) status_.set_excused(status_.excused() + step);
}

void Job::end_task(TaskId id, pb::State state, Writes& writes) {
  pb::Task task = std::move(tasks_.extract(id).mapped());
  pb::GroupProgress& group = edit_progress(id.group);
  group.set_ended(group.ended() + 1);
  const std::string& killed = task.attempts().rbegin()->result().killed();
  if (!killed.empty() && !task.excused() && status_.killed().empty())
    status_.set_killed(task_count(spec()) == 1 ? killed : title_of(id) + ": " + killed);
  if (task.awaits_gang()) {
    task.set_awaits_gang(false);
    note(pb::JobEvent::TASK_ENDED, task);
    write_finished_task(std::move(task), writes);
    return;
  }
  task.set_state(state);
  count_task(task, 1);
  if (state != pb::SUCCEEDED) group.set_unsuccessful(group.unsuccessful() + 1);
  const bool abandoned = !group.abandoned().empty();
  if (state == pb::CANCELLED)
    task.set_reason(joined(abandoned ? group.abandoned() : status_.reason(), killed));

  // A task that ends because of another's failure must not hide that one.
  if (state != pb::SUCCEEDED && !abandoned) take_outcome_from(task);
  note(pb::JobEvent::TASK_ENDED, task);
  write_finished_task(std::move(task), writes);
  if (state != pb::SUCCEEDED) abandon_successors(id.group, writes);
}

/// Of the tasks that have not succeeded, the first in order gives the job its exit code and reason.
void Job::take_outcome_from(const pb::Task& task) {
  const TaskId id{task.group(), task.index()};
  if (status_.has_outcome_from() && id >= id_of(status_.outcome_from()).task) return;
  const pb::Attempt& last = *task.attempts().rbegin();
  *status_.mutable_outcome_from() = last.assignment().container();
  status_.clear_exit_code();
  if (last.result().has_exit_code()) status_.set_exit_code(last.result().exit_code());
  if (status_.has_stop()) return;
  status_.set_reason(task_count(spec()) == 1 ? task.reason()
                                             : fmt::format("{}: {}", title_of(id), task.reason()));
}

void Job::end_waiting_tasks(std::uint32_t group, pb::State state, Writes& writes) {
  for (const auto index : std::exchange(groups_[group].retries, {}))
    end_task({group, index}, state, writes);
}

void Job::cancel(pb::Cancel::Manner manner, const std::string& reason, Now now, Writes& writes) {
  if (!status_.has_stop()) {
    status_.set_reason(reason);
    note(pb::JobEvent::CANCELLING).set_reason(reason);
    while (!queued_.empty()) take_queued(queued_.begin()->first, writes);
    for (std::uint32_t group = 0; group < group_count(); ++group) {
      status_.set_cancelled(status_.cancelled() + unopened(group));
    }
    status_.set_held(false);
    status_.clear_hold();
    status_.clear_waits_for();
  }
  pb::StopOrder& order = *status_.mutable_stop();
  std::uint32_t serial = order.serial();
  for (const auto* attempt : open_attempts())
    serial = std::max(serial, attempt->eviction().order().serial());
  order.set_serial(serial + 1);
  order.set_signal(manner == pb::Cancel::INTERRUPT ? SIGINT : SIGTERM);
  // A later order never undoes an earlier one, which its node may not have seen yet.
  if (manner == pb::Cancel::KILL) order.set_grace_ms(0);
  if (manner == pb::Cancel::TERMINATE && !order.has_grace_ms())
    order.set_grace_ms(spec().grace_ms());
  for (std::uint32_t group = 0; group < group_count(); ++group)
    end_waiting_tasks(group, pb::CANCELLED, writes);
  for (std::uint32_t group = 0; group < group_count(); ++group) close_gang(group, writes);
  update_state(now);
}

void Job::set_hold(std::optional<pb::Hold> hold) {
  if (hold.has_value() != status_.has_hold())
    note(hold ? pb::JobEvent::HELD : pb::JobEvent::RELEASED);
  status_.clear_hold();
  if (hold) *status_.mutable_hold() = std::move(*hold);
}

void Job::stop_waiting_for(JobId other) {
  auto& awaited = *status_.mutable_waits_for();
  awaited.erase(std::ranges::remove(awaited, number(other)).begin(), awaited.end());
}

void Job::update_state(Now now) {
  const auto ended = ended_tasks(status_);
  if (ended < task_count(record_.spec()) || is_open()) {
    const bool holds_pool = spec().has_pool() && !executors_.empty();
    status_.set_state(status_.running() + ended > 0 || holds_pool ? pb::RUNNING : pb::PENDING);
    return;
  }
  status_.set_ended_at(now.wall_ms);
  status_.set_held(false);
  status_.clear_hold();
  const std::uint32_t faulty = status_.failed() + status_.lost();
  if (faulty + status_.cancelled() > status_.excused()) {
    pb::State state = status_.failed() > 0 ? pb::FAILED : pb::LOST;
    if (status_.cancelled() > 0 && (status_.has_stop() || faulty == 0)) state = pb::CANCELLED;
    status_.set_state(state);
  } else if (spec().has_pool() && !status_.closed()) {
    status_.set_state(pb::CANCELLED);
  } else {
    status_.set_state(pb::SUCCEEDED);
    status_.set_exit_code(0);
    status_.clear_reason();
  }
  if (!tells_of(status_.reason(), status_.killed()))
    status_.set_reason(joined(status_.reason(), status_.killed()));
}

}  // namespace berth::core
