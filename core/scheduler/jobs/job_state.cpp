#include "core/scheduler/jobs/job_state.hpp"

#include <algorithm>
#include <csignal>

#include "core/model/peers.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

void write_task(const pb::Task& task, Writes& writes) {
  *put(writes).mutable_task() = task;
}

/// Gives a task the reason and the cause of its last attempt's result.
void take_end_from_attempt(pb::Task& task) {
  const pb::ContainerResult& result = last_attempt_of(task).result();
  task.set_reason(result.reason());
  *task.mutable_end() = result.end();
}

}  // namespace

JobState::JobState(JobDescription description, pb::JobStatus status)
    : description_(std::move(description)),
      status_(std::move(status)),
      stages_(spec()),
      groups_(group_count()) {}

// ---- Looking at the tasks ----

const pb::Task* JobState::find(TaskId id) const {
  return id.group < group_count() ? groups_[id.group].find(id.index) : nullptr;
}

std::vector<TaskId> JobState::tasks_with(std::uint32_t group) const {
  std::vector<TaskId> ids;
  for (const auto member : description_.members_of(group)) {
    for (const auto& [index, task] : groups_[member].tasks()) ids.push_back({member, index});
  }
  return ids;
}

std::uint32_t JobState::open_with(std::uint32_t group) const {
  std::uint32_t open = 0;
  for (const auto member : description_.members_of(group)) open += groups_[member].open();
  return open;
}

std::uint32_t JobState::unopened(std::uint32_t group) const {
  return unopened_tasks(spec(), status_, group);
}

std::uint32_t JobState::unplaced(std::uint32_t group) const {
  return unopened(group) + static_cast<std::uint32_t>(groups_[group].retries().size());
}

std::uint32_t JobState::startable(std::uint32_t group) const {
  if (unplaced(group) == 0 || !is_ready(group)) return 0;
  if (gang_of(spec(), group) && open_with(group) > 0) return 0;
  const std::uint32_t cap = group_spec(group).max_running();
  return cap == 0 ? unplaced(group)
                  : std::min(unplaced(group), cap - std::min(cap, groups_[group].open()));
}

std::vector<ContainerId> JobState::next_attempts(std::uint32_t group, std::size_t count) const {
  std::vector<ContainerId> ids;
  const auto add = [&](std::uint32_t index) {
    const pb::Task* task = find({group, index});
    const int earlier = task == nullptr ? 0 : task->attempts_size();
    ids.push_back({description_.id(), {group, index}, static_cast<std::uint32_t>(earlier) + 1});
  };
  const auto& retries = groups_[group].retries();
  for (auto retry = retries.begin(); retry != retries.end() && ids.size() < count; ++retry)
    add(*retry);
  for (std::uint32_t position = progress(group).opened(); ids.size() < count; ++position) {
    if (!std::ranges::binary_search(progress(group).adopted(), position))
      add(group_spec(group).first_index() + position);
  }
  return ids;
}

bool JobState::may_start() const {
  return !status_.held() && !status_.has_hold() && !status_.has_stop() &&
         status_.waits_for().empty();
}

bool JobState::is_ready(std::uint32_t group) const {
  return may_start() && awaited_stages(group).empty();
}

// ---- The steps of a task ----

const pb::Attempt& JobState::open_attempt(pb::Attempt attempt, std::optional<pb::FedTask> fed,
                                          Now now, Writes& writes) {
  const TaskId id = id_of(attempt.assignment()).task;
  if (find(id) != nullptr) {
    leave_gang(task_at(id));
  } else {
    mark_opened(edit_progress(id.group), id.index - group_spec(id.group).first_index());
  }
  *attempt.mutable_assignment()->mutable_user() = description_.record().user();
  pb::Task& task = groups_[id.group].open_attempt(std::move(attempt), now);
  if (fed) *task.mutable_fed() = std::move(*fed);
  task.clear_end();
  task.set_reason("starting on " + last_attempt_of(task).node());
  events_.add(pb::JobEvent::TASK_ASSIGNED, status_, task);
  write_task(task, writes);
  return last_attempt_of(task);
}

bool JobState::update_attempt(const pb::ContainerReport& report, Writes& writes) {
  pb::Task& task = task_at(id_of(report.assignment()).task);
  pb::Attempt& attempt = last_attempt_of(task);
  bool shrunk = false;
  for (const auto& device : report.released())
    shrunk = take_device(*attempt.mutable_assignment(), device) || shrunk;
  const std::string& reason = report.note().empty() ? attempt.eviction().reason() : report.note();
  if (!attempt.has_process() && report.has_process()) {
    *attempt.mutable_process() = report.process();
    task.set_state(pb::RUNNING);
    count_task(status_, task);
    events_.add(pb::JobEvent::TASK_STARTED, status_, task);
    status_.set_state(pb::RUNNING);
    if (status_.started_at() == 0) status_.set_started_at(report.process().started_at());
  } else if (!shrunk && (task.reason() == reason || (!attempt.has_process() && reason.empty()))) {
    return false;
  }
  task.set_reason(reason);
  attempt.set_noted(!report.note().empty());
  write_task(task, writes);
  return true;
}

bool JobState::update_digests(const pb::ContainerReport& report, Writes& writes) {
  pb::Task& task = task_at(id_of(report.assignment()).task);
  pb::Attempt& attempt = last_attempt_of(task);
  const bool new_image = !report.image_digest().empty() && attempt.image_digest().empty();
  const bool new_bitstream =
      !report.bitstream_sha256().empty() && attempt.bitstream_sha256().empty();
  if (!new_image && !new_bitstream) return false;
  if (new_image) attempt.set_image_digest(report.image_digest());
  if (new_bitstream) attempt.set_bitstream_sha256(report.bitstream_sha256());
  write_task(task, writes);
  return true;
}

void JobState::order_stop(TaskId id, const EndReason& reason, Duration grace, Writes& writes) {
  pb::Task& task = task_at(id);
  pb::Attempt& attempt = last_attempt_of(task);
  if (attempt.has_result() || attempt.has_eviction()) return;
  attempt.mutable_eviction()->set_reason(reason.text);
  attempt.mutable_eviction()->set_cause(reason.cause);
  pb::StopOrder& order = *attempt.mutable_eviction()->mutable_order();
  order.set_serial(status_.stop().serial() + 1);
  order.set_signal(SIGTERM);
  order.set_grace_ms(grace.count());
  task.set_reason(reason.text);
  stopped_.push_back(id_of(attempt.assignment()));
  write_task(task, writes);
}

pb::Task& JobState::close_attempt(TaskId id, pb::ContainerResult result, Now now) {
  pb::Task& task = task_at(id);
  const pb::Attempt& attempt = last_attempt_of(task);
  uncount_task(status_, task);
  if (result.ended_at() == 0) result.set_ended_at(now.wall_ms);
  if (!result.has_end()) *result.mutable_end() = derive_end(result);
  if (attempt.has_eviction() && result.outcome() == pb::ContainerResult::STOPPED)
    set_end(result, {attempt.eviction().cause(), attempt.eviction().reason()});
  add_clause(result, result.killed());
  if (result.files_kept() > 0) status_.set_attempts_with_files(status_.attempts_with_files() + 1);
  if (result.output_cut() > 0) status_.set_attempts_cut(status_.attempts_cut() + 1);
  take_end_from_attempt(groups_[id.group].close_attempt(id.index, std::move(result)));
  return task;
}

void JobState::await_retry(TaskId id, std::string reason, Writes& writes) {
  pb::Task& task = task_at(id);
  leave_gang(task);
  task.set_state(pb::PENDING);
  task.set_reason(std::move(reason));
  task.clear_end();
  groups_[id.group].queue_retry(id.index);
  events_.add(pb::JobEvent::TASK_RETRYING, status_, task);
  write_task(task, writes);
}

void JobState::await_gang(TaskId id, pb::State state, Writes& writes) {
  pb::Task& task = task_at(id);
  task.set_state(state);
  task.set_excused(state != pb::SUCCEEDED);
  task.set_awaits_gang(true);
  count_task(status_, task);
  write_task(task, writes);
}

void JobState::leave_gang(pb::Task& task) {
  if (!task.awaits_gang()) return;
  uncount_task(status_, task);
  task.set_awaits_gang(false);
  task.set_excused(false);
  task.set_state(pb::PENDING);
}

void JobState::end_task(TaskId id, pb::State state, Writes& writes) {
  pb::Task task = groups_[id.group].remove(id.index);
  pb::GroupProgress& group = edit_progress(id.group);
  group.set_ended(group.ended() + 1);
  const std::string& killed = last_attempt_of(task).result().killed();
  if (!killed.empty() && !task.excused() && status_.killed().empty())
    status_.set_killed(with_title(id, killed));
  if (task.awaits_gang()) {
    task.set_awaits_gang(false);
  } else {
    task.set_state(state);
    count_task(status_, task);
    const bool abandoned = !group.abandoned().empty();
    if (state == pb::CANCELLED) {
      EndReason reason = why_cancelled(status_, group);
      // If nobody has cancelled it, it is an evicted task that cannot run again.
      if (!abandoned && !status_.has_stop()) reason.cause = task.end().cause();
      set_end(task, reason);
      add_clause(task, killed);
    } else if (!task.has_end()) {
      // It was waiting for a retry, and a restore has written it off.
      task.mutable_end()->set_cause(pb::End::LOST);
    }
    if (state != pb::SUCCEEDED) {
      group.set_unsuccessful(group.unsuccessful() + 1);
      // A task that ends because of another's failure must not hide that one.
      if (!abandoned) take_outcome_from(task);
      abandon_successors(id.group);
    }
  }
  events_.add(pb::JobEvent::TASK_ENDED, status_, task);
  *put(writes).mutable_task() = std::move(task);
}

void JobState::end_retries(std::uint32_t group, pb::State state, Writes& writes) {
  const auto& retries = groups_[group].retries();
  while (!retries.empty()) end_task({group, *retries.begin()}, state, writes);
}

void JobState::abandon(std::uint32_t group, const EndReason& reason, Writes& writes) {
  if (!abandon_unopened_tasks(spec(), status_, group, reason)) return;
  end_retries(group, pb::CANCELLED, writes);
  for (const auto& [index, task] : groups_[group].tasks())
    order_stop({group, index}, reason, Duration(spec().grace_ms()), writes);
  abandon_successors(group);
}

// ---- The steps back ----

bool JobState::take_back(TaskId id) {
  pb::Task& task = task_at(id);
  leave_gang(task);
  take_end_from_attempt(task);
  return groups_[id.group].withdraw_retry(id.index);
}

void JobState::take_back_ended(const pb::Task& stored, Writes& writes) {
  *erase(writes).mutable_task() = stored;
  pb::GroupProgress& group = edit_progress(stored.group());
  group.set_ended(group.ended() - 1);
  if (stored.state() != pb::SUCCEEDED && !stored.excused())
    group.set_unsuccessful(group.unsuccessful() - 1);
  group.clear_abandoned();
  group.clear_abandoned_for();
  uncount_task(status_, stored);
  groups_[stored.group()].load(stored).clear_excused();
  take_back(id_of(stored));
}

void JobState::reopen_attempt(TaskId id, Writes& writes) {
  pb::Task& task = groups_[id.group].reopen_attempt(id.index);
  pb::Attempt& attempt = last_attempt_of(task);
  // A gang returns only if none of it has heard of an order to stop.
  if (gang_of(spec(), id.group)) attempt.clear_eviction();
  task.set_state(attempt.has_process() ? pb::RUNNING : pb::PENDING);
  task.clear_end();
  attempt.clear_noted();
  task.set_reason(attempt.has_process() ? attempt.eviction().reason()
                                        : "starting on " + attempt.node());
  count_task(status_, task);
  events_.add(pb::JobEvent::TASK_RETURNED, status_, task)
      .set_reason("it was given up while its node was silent, and counts again");
  write_task(task, writes);
}

void JobState::take_outcome_from(const pb::Task& task) {
  if (status_.has_outcome_from() && id_of(task) >= id_of(status_.outcome_from()).task) return;
  const pb::Attempt& last = last_attempt_of(task);
  *status_.mutable_outcome_from() = last.assignment().container();
  status_.clear_exit_code();
  if (last.result().has_exit_code()) status_.set_exit_code(last.result().exit_code());
  if (status_.has_stop()) return;
  set_job_end(status_, {task.end().cause(), with_title(id_of(task), task.reason())});
  status_.mutable_end()->set_plain(task.end().plain() && task_count(spec()) == 1);
  const std::string& killed = last.result().killed();
  status_.set_reason_has_killed(!killed.empty() &&
                                status_.killed() == with_title(id_of(task), killed));
}

std::string JobState::with_title(TaskId id, const std::string& text) const {
  return task_count(spec()) == 1 ? text : description_.title_of(id) + ": " + text;
}

void JobState::write_status(Now now, Writes& writes) {
  events_.write(description_.id(), now, writes);
  *put(writes).mutable_job_status() = status_;
}

}  // namespace berth::core
