#include "core/scheduler/jobs/reinstatement.hpp"

#include <algorithm>

#include "core/scheduler/api/lookups.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

const pb::Attempt& last_of(const pb::Task& task) {
  return *task.attempts().rbegin();
}

bool is_observer(const Job& job, std::uint32_t group) {
  return job.group_spec(group).duty() == pb::GroupSpec::OBSERVER;
}

/// Whether it is the member whose loss has stopped its gang.
bool has_stopped_gang(const Job& job, const pb::Task& task) {
  return job.gang_of(task.group()) && !is_observer(job, task.group()) &&
         last_of(task).result().given_up() && !last_of(task).has_eviction();
}

/// For a member that was not given up: whether it still runs, or has ended as its gang allows.
bool is_undisturbed(const Job& job, const pb::Task& task) {
  const pb::Attempt& last = last_of(task);
  if (last.has_eviction() || last.result().outcome() == pb::ContainerResult::REFUSED) return false;
  return !last.has_result() || is_observer(job, task.group()) ||
         state_after(last.result(), false) == pb::SUCCEEDED;
}

}  // namespace

bool Reinstatement::is_at_hand(const Job& job, ContainerId id) {
  if (job.status().has_stop()) return true;
  if (!job.tasks_.contains(id.task)) return false;
  return !job.gang_of(id.task.group) ||
         std::ranges::all_of(job.members_of(id.task.group),
                             [&](std::uint32_t group) { return job.progress(group).ended() == 0; });
}

bool Reinstatement::is_outdated(const Job& job, const Remembered& stored) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    const pb::GroupProgress& then = stored.job.status.groups(static_cast<int>(group));
    const pb::GroupProgress& now = job.progress(group);
    if (job.gang_of(group) && then.ended() != now.ended()) return true;
    if (!stored.other_failure && then.unsuccessful() != now.unsuccessful()) return true;
  }
  return false;
}

Reinstatement::Reinstatement(const Job& job, const Remembered& stored, Terms terms,
                             const std::vector<ContainerId>& attempts)
    : stored_(stored), terms_(std::move(terms)) {
  const pb::JobStatus& status = job.status();
  if (status.has_stop() || status.tasks_missing() || status.state() == pb::SUCCEEDED) return;
  for (const ContainerId id : attempts) {
    const pb::Task* task = find(job, id.task);
    if (task == nullptr || chosen_.contains(id.task) || id_of(last_of(*task).assignment()) != id ||
        !may_return(last_of(*task)))
      continue;
    const auto tasks = job.gang_of(id.task.group) ? intact_gang(job, id) : std::vector{id.task};
    chosen_.insert(tasks.begin(), tasks.end());
  }
}

const pb::Task* Reinstatement::find(const Job& job, TaskId id) const {
  for (const auto* tasks : {&job.tasks_, &stored_.tasks}) {
    const auto found = tasks->find(id);
    if (found != tasks->end() && !found->second.attempts().empty()) return &found->second;
  }
  return nullptr;
}

bool Reinstatement::may_return(const pb::Attempt& attempt) const {
  return attempt.result().given_up() && terms_.may_exist(attempt);
}

/// The members that no longer run, if none of the gang has failed or been told to stop. Else none.
std::vector<TaskId> Reinstatement::intact_gang(const Job& job, ContainerId member) const {
  std::vector<const pb::Task*> members;
  for (const std::uint32_t group : job.members_of(member.task.group)) {
    const pb::GroupSpec& spec = job.group_spec(group);
    for (std::uint32_t i = 0; i < spec.count(); ++i) {
      if (members.emplace_back(find(job, {group, spec.first_index() + i})) == nullptr) return {};
    }
  }
  const auto cause = std::ranges::find_if(
      members, [&](const pb::Task* task) { return has_stopped_gang(job, *task); });
  const auto is_unheard = [&](const pb::Attempt& ordered) {
    return cause != members.end() &&
           ordered.result().ended_at() - last_of(**cause).result().ended_at() <=
               terms_.longest_gap.count();
  };
  std::vector<TaskId> ended;
  for (const pb::Task* task : members) {
    const pb::Attempt& last = last_of(*task);
    const bool is_intact = last.result().given_up()
                               ? may_return(last) && (!last.has_eviction() || is_unheard(last))
                               : is_undisturbed(job, *task);
    if (!is_intact || id_of(last.assignment()).attempt != member.attempt) return {};
    if (last.has_result()) ended.push_back({task->group(), task->index()});
  }
  return ended;
}

std::vector<pb::Attempt> Reinstatement::apply(Job& job, Now now, Writes& writes) const {
  std::vector<pb::Attempt> given_up;
  std::vector<pb::Task*> awaiting_gang;
  for (const TaskId id : chosen_) {
    pb::Task& task = take_back(job, id, writes);
    if (last_of(task).result().given_up()) {
      given_up.push_back(last_of(task));
      reopen(job, task, writes);
    } else {
      awaiting_gang.push_back(&task);
    }
  }
  for (pb::Task* task : awaiting_gang) {
    task->set_reason(last_of(*task).result().reason());
    job.await_gang(*task, state_after(last_of(*task).result(), false), writes);
  }
  mend_stages(job, writes);
  mend_outcome(job);
  job.status_.clear_ended_at();
  job.update_state(now);
  return given_up;
}

/// Leaves the task in the job's memory, and in none of its counts.
pb::Task& Reinstatement::take_back(Job& job, TaskId id, Writes& writes) const {
  const auto [entry, has_ended] = job.tasks_.try_emplace(id);
  pb::Task& task = entry->second;
  if (!has_ended) {
    job.leave_gang(task);
    if (job.groups_[id.group].retries.erase(id.index) > 0 && has_stopped_gang(job, task)) {
      pb::GroupProgress& leader = job.edit_progress(job.gang_of(id.group).value_or(id.group));
      leader.set_restarts(std::max(leader.restarts(), 1U) - 1);
    }
    return task;
  }
  task = stored_.tasks.at(id);
  if (!job.is_bundled()) *erase(writes).mutable_task() = task;
  pb::GroupProgress& group = job.edit_progress(id.group);
  group.set_ended(group.ended() - 1);
  if (task.state() != pb::SUCCEEDED && !task.excused())
    group.set_unsuccessful(group.unsuccessful() - 1);
  group.clear_abandoned();
  job.count_task(task, -1);
  task.clear_excused();
  return task;
}

void Reinstatement::reopen(Job& job, pb::Task& task, Writes& writes) {
  pb::Attempt& attempt = *task.mutable_attempts()->rbegin();
  attempt.clear_result();
  if (job.gang_of(task.group())) attempt.clear_eviction();
  ++job.groups_[task.group()].open;
  task.set_state(attempt.has_process() ? pb::RUNNING : pb::PENDING);
  task.set_reason(attempt.has_process() ? attempt.eviction().reason()
                                        : "starting on " + attempt.node());
  job.count_task(task, 1);
  job.note(pb::JobEvent::TASK_RETURNED, task);
  job.events_.mutable_events()->rbegin()->set_reason(
      "it was given up while its node was silent, and counts again");
  job.write_task(task, writes);
}

/// A stage that never began stays abandoned only if another failure calls for that.
void Reinstatement::mend_stages(Job& job, Writes& writes) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    pb::GroupProgress& stage = job.edit_progress(group);
    if (stage.abandoned().empty() || stage.opened() > 0 || !stage.adopted().empty()) continue;
    job.status_.set_cancelled(job.status_.cancelled() - stage.ended());
    stage.clear_abandoned();
    stage.clear_ended();
    stage.clear_unsuccessful();
  }
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.progress(group).unsuccessful() > 0) job.abandon_successors(group, writes);
  }
}

void Reinstatement::mend_outcome(Job& job) const {
  pb::JobStatus& status = job.status_;
  if (!status.has_outcome_from() || !chosen_.contains(id_of(status.outcome_from()).task)) return;
  status.clear_outcome_from();
  status.clear_exit_code();
  status.clear_reason();
  if (stored_.other_failure) job.take_outcome_from(*stored_.other_failure);
  for (const auto& [id, task] : stored_.tasks) {
    if (!chosen_.contains(id) && may_decide_outcome(status, task)) job.take_outcome_from(task);
  }
}

}  // namespace berth::core
