#include "core/scheduler/jobs/reinstatement.hpp"

#include <algorithm>

#include "core/scheduler/api/lookups.hpp"
#include "core/scheduler/jobs/gang.hpp"

namespace berth::core {
namespace {

bool is_observer(const JobState& job, std::uint32_t group) {
  return job.group_spec(group).duty() == pb::GroupSpec::OBSERVER;
}

/// Whether it is the member whose loss has stopped its gang.
bool has_stopped_gang(const JobState& job, const pb::Task& task) {
  return gang_of(job.spec(), task.group()) && !is_observer(job, task.group()) &&
         last_attempt_of(task).result().given_up() && !last_attempt_of(task).has_eviction();
}

/// For a member that was not given up: whether it still runs, or has ended as its gang allows.
bool is_undisturbed(const JobState& job, const pb::Task& task) {
  const pb::Attempt& last = last_attempt_of(task);
  if (last.has_eviction() || last.result().outcome() == pb::ContainerResult::REFUSED) return false;
  return !last.has_result() || is_observer(job, task.group()) ||
         state_after(last.result(), false) == pb::SUCCEEDED;
}

}  // namespace

bool Reinstatement::is_at_hand(const JobState& job, ContainerId id) {
  if (job.status().has_stop()) return true;
  if (job.find(id.task) == nullptr) return false;
  return !gang_of(job.spec(), id.task.group) ||
         std::ranges::all_of(job.description().members_of(id.task.group),
                             [&](std::uint32_t group) { return job.progress(group).ended() == 0; });
}

bool Reinstatement::is_outdated(const JobState& job, const StoredAttempts& stored) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    const pb::GroupProgress& then = stored.job.status.groups(static_cast<int>(group));
    const pb::GroupProgress& now = job.progress(group);
    if (gang_of(job.spec(), group) && then.ended() != now.ended()) return true;
    if (!stored.other_failure && then.unsuccessful() != now.unsuccessful()) return true;
  }
  return false;
}

Reinstatement::Reinstatement(const JobState& job, const StoredAttempts& stored, Terms terms,
                             const std::vector<ContainerId>& attempts)
    : stored_(stored), terms_(std::move(terms)) {
  const pb::JobStatus& status = job.status();
  if (status.has_stop() || status.tasks_missing() || status.state() == pb::SUCCEEDED) return;
  for (const ContainerId id : attempts) {
    const pb::Task* task = find(job, id.task);
    if (task == nullptr || chosen_.contains(id.task) ||
        id_of(last_attempt_of(*task).assignment()) != id || !may_return(last_attempt_of(*task)))
      continue;
    const auto tasks =
        gang_of(job.spec(), id.task.group) ? intact_gang(job, id) : std::vector{id.task};
    chosen_.insert(tasks.begin(), tasks.end());
  }
}

const pb::Task* Reinstatement::find(const JobState& job, TaskId id) const {
  if (const pb::Task* task = job.find(id)) return task;
  const auto found = stored_.tasks.find(id);
  return found == stored_.tasks.end() || found->second.attempts().empty() ? nullptr
                                                                          : &found->second;
}

bool Reinstatement::may_return(const pb::Attempt& attempt) const {
  return attempt.result().given_up() && terms_.may_exist(attempt);
}

std::vector<TaskId> Reinstatement::intact_gang(const JobState& job, ContainerId member) const {
  std::vector<const pb::Task*> members;
  for (const std::uint32_t group : job.description().members_of(member.task.group)) {
    const pb::GroupSpec& spec = job.group_spec(group);
    for (std::uint32_t i = 0; i < spec.count(); ++i) {
      if (members.emplace_back(find(job, {group, spec.first_index() + i})) == nullptr) return {};
    }
  }
  const auto cause = std::ranges::find_if(
      members, [&](const pb::Task* task) { return has_stopped_gang(job, *task); });
  const auto is_unheard = [&](const pb::Attempt& ordered) {
    return cause != members.end() &&
           ordered.result().ended_at() - last_attempt_of(**cause).result().ended_at() <=
               terms_.longest_gap.count();
  };
  std::vector<TaskId> ended;
  for (const pb::Task* task : members) {
    const pb::Attempt& last = last_attempt_of(*task);
    const bool is_intact = last.result().given_up()
                               ? may_return(last) && (!last.has_eviction() || is_unheard(last))
                               : is_undisturbed(job, *task);
    // After a restore, a member can have been started again beside one that had already ended.
    const std::uint32_t attempt = id_of(last.assignment()).attempt;
    const bool is_same_run =
        attempt == member.attempt || (attempt < member.attempt && !last.result().given_up());
    if (!is_intact || !is_same_run) return {};
    if (last.has_result()) ended.push_back(id_of(*task));
  }
  return ended;
}

std::vector<pb::Attempt> Reinstatement::apply(JobState& job, Writes& writes) const {
  std::vector<pb::Attempt> given_up;
  std::vector<TaskId> done;
  for (const TaskId id : chosen_) {
    take_back(job, id, writes);
    if (const pb::Attempt& last = last_attempt_of(*job.find(id)); last.result().given_up()) {
      given_up.push_back(last);
      job.reopen_attempt(id, writes);
    } else {
      done.push_back(id);
    }
  }
  for (const TaskId id : done) {
    const pb::State state = state_after(last_attempt_of(*job.find(id)).result(), false);
    Gang(job, id.group).await_others(id, state, writes);
  }
  job.reconsider_stages();
  choose_outcome_again(job);
  return given_up;
}

void Reinstatement::take_back(JobState& job, TaskId id, Writes& writes) const {
  const pb::Task* task = job.find(id);
  if (task == nullptr) {
    job.take_back_ended(stored_.tasks.at(id), writes);
  } else if (job.take_back(id) && has_stopped_gang(job, *task)) {
    // The gang gets back the retry that this member's loss has cost it.
    pb::GroupProgress& leader = job.edit_progress(gang_of(job.spec(), id.group).value_or(id.group));
    leader.set_restarts(std::max(leader.restarts(), 1U) - 1);
  }
}

void Reinstatement::choose_outcome_again(JobState& job) const {
  pb::JobStatus& status = job.edit_status();
  if (!status.has_outcome_from() || !chosen_.contains(id_of(status.outcome_from()).task)) return;
  status.clear_outcome_from();
  status.clear_exit_code();
  clear_job_end(status);
  if (stored_.other_failure) job.take_outcome_from(*stored_.other_failure);
  for (const auto& [id, task] : stored_.tasks) {
    if (!chosen_.contains(id) && may_decide_outcome(status, task)) job.take_outcome_from(task);
  }
}

}  // namespace berth::core
