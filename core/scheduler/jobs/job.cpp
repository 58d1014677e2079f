#include "core/scheduler/jobs/job.hpp"

#include <algorithm>
#include <csignal>

#include "core/scheduler/jobs/gang.hpp"
#include "core/scheduler/jobs/reinstatement.hpp"
#include "core/scheduler/jobs/retries.hpp"

namespace berth::core {
namespace {

/// The exit code of a process that SIGTERM has ended.
constexpr int kTerminatedCode = 128 + SIGTERM;

/// For a task that would run again but for its spent input. Returns the state that it ends in.
pb::State fail_for_spent_input(pb::Task& task, pb::State state) {
  add_clause(task, ending::kInputSpent);
  pb::ContainerResult& result = *last_attempt_of(task).mutable_result();
  if (result.has_exit_code() && result.exit_code() == 0) result.set_exit_code(kTerminatedCode);
  return state == pb::CANCELLED ? pb::FAILED : state;
}

}  // namespace

Job::Job(pb::JobRecord record) : Job(std::move(record), {}) {
  state_.edit_status() = first_status(state_.description().record());
}

Job::Job(pb::JobRecord record, pb::JobStatus status)
    : state_(JobDescription(std::move(record)), std::move(status)),
      executors_(spec()),
      feed_(id()) {}

Expected<Job> Job::from_outline(const pb::ContainerReport& report) {
  return record_from_outline(report).map([](pb::JobRecord record) {
    Job job(std::move(record));
    job.quarantine();
    job.state_.edit_status().set_events(kEventsSkipped);
    return job;
  });
}

void Job::write_description(pb::JobRecord submitted, Writes& writes) const {
  *put(writes).mutable_job() = std::move(submitted);
  if (!files().files().empty()) *put(writes).mutable_job_files() = files();
}

bool Job::has_unplaced_task() const {
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (unplaced(group) > 0) return true;
  }
  return false;
}

// ---- Attempts ----

const pb::Attempt* Job::last_attempt(TaskId id) const {
  const pb::Task* task = state_.find(id);
  return task == nullptr ? nullptr : &last_attempt_of(*task);
}

const pb::Attempt* Job::open_attempt(ContainerId id) const {
  const pb::Attempt* last = last_attempt(id.task);
  return last != nullptr && id_of(last->assignment()) == id && !last->has_result() ? last : nullptr;
}

std::vector<const pb::Attempt*> Job::open_attempts() const {
  std::vector<const pb::Attempt*> attempts;
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    for (const auto& [index, task] : state_.group(group).tasks()) {
      if (!last_attempt_of(task).has_result()) attempts.push_back(&last_attempt_of(task));
    }
  }
  return attempts;
}

bool Job::may_yet_begin(ContainerId id) const {
  if (const pb::Task* task = state_.find(id.task))
    return std::cmp_greater(id.attempt, task->attempts_size());
  if (id.task.group >= group_count() || state_.unopened(id.task.group) == 0) return false;
  const pb::GroupSpec& group = group_spec(id.task.group);
  const pb::GroupProgress& progress = state_.progress(id.task.group);
  return id.task.index >= group.first_index() + progress.opened() &&
         id.task.index < group.first_index() + group.count() &&
         !std::ranges::binary_search(progress.adopted(), id.task.index - group.first_index());
}

std::vector<pb::StopOrder> Job::stop_orders(const pb::Attempt& attempt) const {
  std::vector<pb::StopOrder> orders;
  if (attempt.has_eviction()) orders.push_back(attempt.eviction().order());
  if (status().has_stop()) orders.push_back(status().stop());
  std::ranges::sort(orders, {}, &pb::StopOrder::serial);
  return orders;
}

void Job::add_peers(Plan& plan) const {
  const auto group = plan.size() < 2 ? std::nullopt : claimant_of(plan.front()).group();
  if (group && gang_of(*group)) Gang::add_peers(state_, plan);
}

const pb::Attempt& Job::begin_attempt(pb::Slot slot, Now now, Writes& writes) {
  pb::Attempt attempt;
  attempt.set_node(slot.node());
  attempt.set_assigned_at(now.wall_ms);
  attempt.set_allocated_assignment(slot.release_assignment());
  pb::ContainerRef& container = *attempt.mutable_assignment()->mutable_container();
  container = to_ref(state_.next_attempt(container.group()));
  return add_attempt(std::move(attempt), now, writes);
}

const pb::Attempt& Job::add_attempt(pb::Attempt attempt, Now now, Writes& writes) {
  auto fed = feed_.take(attempt.assignment().container().index(), writes);
  return state_.open_attempt(std::move(attempt), std::move(fed), now, writes);
}

bool Job::has_wrong_image(const pb::Attempt& attempt) const {
  return !attempt.image_digest().empty() &&
         attempt.image_digest() !=
             state_.progress(attempt.assignment().container().group()).image_digest();
}

bool Job::note_images(const pb::ContainerReport& report, Writes& writes) {
  if (!state_.update_digests(report, writes)) return false;
  const ContainerId id = id_of(report.assignment());
  const pb::Attempt& attempt = *last_attempt(id.task);
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (group_spec(group).image() == group_spec(id.task.group).image() &&
        state_.progress(group).image_digest().empty())
      state_.edit_progress(group).set_image_digest(attempt.image_digest());
  }
  if (has_wrong_image(attempt)) evict(id, ending::image_changed(), Duration(0), writes);
  return true;
}

bool Job::note_input(const pb::SendInput& input) {
  if (input.session() != 0 || input.bytes().empty()) return false;
  const bool spends = !input.repeatable() && !status().input_spent();
  if (status().had_input() && !spends) return false;
  state_.edit_status().set_had_input(true);
  if (spends) state_.edit_status().set_input_spent(true);
  return true;
}

pb::Task& Job::close_attempt(ContainerId id, pb::ContainerResult result, Now now) {
  pb::Task& task = state_.close_attempt(id.task, std::move(result), now);
  if (const auto executor = executor_of(last_attempt_of(task).assignment()))
    executors_.note_change(*executor);
  return task;
}

void Job::end_attempt(ContainerId id, pb::ContainerResult result, Now now, Writes& writes) {
  // Whatever such an attempt has made came from another image than the rest of the job.
  if (has_wrong_image(*open_attempt(id))) result.set_outcome(pb::ContainerResult::STOPPED);
  pb::State state = state_after(result, status().has_stop());
  pb::Task& task = close_attempt(id, std::move(result), now);
  if (const pb::Attempt& last = last_attempt_of(task);
      state != pb::SUCCEEDED && !status().has_stop() && has_spent_input(status(), last) &&
      (last.has_eviction() || spec().retries() > 0))
    state = fail_for_spent_input(task, state);
  if (gang_of(id.task.group)) {
    Gang(state_, id.task.group).end_member(task, state, writes);
  } else if (state != pb::SUCCEEDED && deserves_retry(state_, task)) {
    retry(state_, task, task.reason(), writes);
  } else {
    state_.end_task(id.task, state, writes);
  }
  update_state(now);
}

void Job::evict(ContainerId id, const EndReason& reason, Duration grace, Writes& writes) {
  const pb::Attempt* attempt = open_attempt(id);
  if (attempt == nullptr || attempt->has_eviction()) return;
  if (gang_of(id.task.group)) {
    Gang(state_, id.task.group).interrupt(reason, grace, writes);
  } else {
    state_.order_stop(id.task, reason, grace, writes);
  }
}

std::vector<pb::Attempt> Job::reinstate(const Reinstatement& chosen, Now now, Writes& writes) {
  std::vector<pb::Attempt> given_up = chosen.apply(state_, writes);
  state_.edit_status().clear_ended_at();
  update_state(now);
  return given_up;
}

// ---- The job as a whole ----

void Job::cancel(pb::Cancel::Manner manner, const EndReason& reason, Now now, Writes& writes) {
  pb::JobStatus& edited = state_.edit_status();
  if (!edited.has_stop()) {
    set_job_end(edited, reason);
    note(pb::JobEvent::CANCELLING).set_reason(reason.text);
    feed_.clear(writes);
    for (std::uint32_t group = 0; group < group_count(); ++group)
      edited.set_cancelled(edited.cancelled() + state_.unopened(group));
    edited.set_held(false);
    edited.clear_hold();
    edited.clear_waits_for();
  }
  pb::StopOrder& order = *edited.mutable_stop();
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
    state_.end_retries(group, pb::CANCELLED, writes);
  for (std::uint32_t group = 0; group < group_count(); ++group)
    Gang(state_, group).end_if_done(writes);
  update_state(now);
}

void Job::set_hold(std::optional<pb::Hold> hold) {
  if (hold.has_value() != status().has_hold())
    note(hold ? pb::JobEvent::HELD : pb::JobEvent::RELEASED);
  state_.edit_status().clear_hold();
  if (hold) *state_.edit_status().mutable_hold() = std::move(*hold);
}

void Job::stop_waiting_for(JobId other) {
  auto& awaited = *state_.edit_status().mutable_waits_for();
  awaited.erase(std::ranges::remove(awaited, number(other)).begin(), awaited.end());
}

void Job::update_state(Now now) {
  derive_state(spec(), state_.edit_status(), !executors_.all().empty(), now);
}

// ---- Executors and pools ----

const pb::Executor& Job::add_executor(ExecutorSetId set, pb::Slot slot, std::uint64_t incarnation,
                                      Now now, Writes& writes) {
  const pb::Executor& added =
      executors_.add(state_, set, std::move(slot), incarnation, now, writes);
  if (spec().has_pool()) update_state(now);
  return added;
}

Expected<std::uint32_t> Job::feed(const pb::Feed& request, Writes& writes) {
  const std::uint32_t first = group_spec(0).count();
  if (request.tasks().empty()) return first;
  return feed_.add(first, request, writes).map([&] {
    state_.edit_description().set_pool_size(first +
                                            static_cast<std::uint32_t>(request.tasks_size()));
    state_.description().write_record(writes);
    return first;
  });
}

void Job::close(std::string reason, Now now) {
  state_.edit_status().set_closed(true);
  note(pb::JobEvent::CLOSED).set_reason(std::move(reason));
  update_state(now);
}

// ---- After a restore from a backup ----

void Job::lift_quarantine(Now now, Writes& writes) {
  state_.edit_status().set_held(false);
  note(pb::JobEvent::RELEASED);
  // A damaged store may have kept a failure and lost what followed from it.
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    const pb::GroupProgress& progress = state_.progress(group);
    if (!progress.abandoned().empty()) state_.end_retries(group, pb::CANCELLED, writes);
    if (progress.unsuccessful() > 0) state_.abandon_successors(group);
    Gang(state_, group).end_if_done(writes);
  }
  update_state(now);
  if (!record().outline_only() || !has_unplaced_task()) return;
  write_off_unplaced_tasks(writes);
  update_state(now);
}

void Job::write_off_unplaced_tasks(Writes& writes) {
  pb::JobStatus& edited = state_.edit_status();
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    state_.end_retries(group, pb::LOST, writes);
    edited.set_lost(edited.lost() + state_.unopened(group));
    state_.edit_progress(group).set_opened(group_spec(group).count());
    state_.edit_progress(group).clear_adopted();
  }
  edited.set_tasks_missing(true);
  if (edited.reason().empty()) set_job_end(edited, ending::tasks_lost());
}

void Job::doubt_attempt(ContainerId id, const EndReason& reason, Now now, Writes& writes) {
  pb::ContainerResult result;
  result.set_outcome(pb::ContainerResult::UNKNOWN);
  set_end(result, reason);
  const pb::Task& task = close_attempt(id, std::move(result), now);
  state_.await_retry(id.task, task.reason(), writes);
  update_state(now);
}

void Job::adopt_attempt(const std::string& node, const pb::ContainerReport& report, Now now,
                        Writes& writes) {
  pb::Attempt attempt;
  attempt.set_node(node);
  attempt.set_assigned_at(report.has_process() ? report.process().started_at() : now.wall_ms);
  *attempt.mutable_assignment() = report.assignment();
  add_attempt(std::move(attempt), now, writes);
}

}  // namespace berth::core
