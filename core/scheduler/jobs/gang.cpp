#include "core/scheduler/jobs/gang.hpp"

#include <map>
#include <vector>

#include "core/model/peers.hpp"
#include "core/scheduler/jobs/retries.hpp"

namespace berth::core {

void Gang::add_peers(const JobState& job, Plan& plan) {
  std::map<std::uint32_t, std::vector<pb::Slot*>> by_group;
  for (pb::Slot& slot : plan) by_group[slot.assignment().container().group()].push_back(&slot);
  std::map<std::string, std::vector<pb::Assignment*>> by_node;
  for (const auto& [group, slots] : by_group) {
    if (job.group_spec(group).duty() == pb::GroupSpec::OBSERVER) continue;
    const std::vector<ContainerId> ids = job.next_attempts(group, slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      *slots[i]->mutable_assignment()->mutable_container() = to_ref(ids[i]);
      by_node[slots[i]->node()].push_back(slots[i]->mutable_assignment());
    }
  }
  for (const auto& [node, tasks] : by_node) make_peers(tasks);
}

void Gang::end_member(const pb::Task& task, pb::State state, Writes& writes) {
  const TaskId id = id_of(task);
  const pb::Attempt& last = last_attempt_of(task);
  const bool was_refused = last.result().outcome() == pb::ContainerResult::REFUSED;
  const EndReason reason_for_others =
      ending::with_gang(job_.description().title_of(id), task.reason());
  const auto duty = job_.group_spec(id.group).duty();
  const bool is_dismissed = duty != pb::GroupSpec::MAIN && only_helpers_remain();
  const bool is_ignored = duty == pb::GroupSpec::OBSERVER && !last.has_eviction() &&
                          !job_.status().has_stop() && !was_refused;
  if (!is_dismissed && last.has_eviction() && deserves_retry(job_, task)) {
    // The others were stopped together with this one.
    const bool was_stopped = last.result().outcome() == pb::ContainerResult::STOPPED;
    retry(job_, task, was_stopped ? task.reason() : last.eviction().reason(), writes);
  } else if (state == pb::SUCCEEDED || is_dismissed || is_ignored) {
    await_others(id, state, writes);
  } else if (deserves_retry(job_, task)) {
    pb::GroupProgress& leader = job_.edit_progress(gang_of(job_.spec(), group_).value_or(group_));
    if (!was_refused) leader.set_restarts(leader.restarts() + 1);
    retry(job_, task, task.reason(), writes);
    interrupt(reason_for_others, Duration(job_.spec().grace_ms()), writes);
  } else {
    job_.end_task(id, state, writes);
    for (const auto member : job_.description().members_of(group_))
      job_.abandon(member, reason_for_others, writes);
  }
  end_if_done(writes);
}

void Gang::await_others(TaskId id, pb::State state, Writes& writes) {
  job_.await_gang(id, state, writes);
  if (job_.group_spec(id.group).duty() != pb::GroupSpec::MAIN || !only_helpers_remain()) return;
  for (const TaskId helper : job_.tasks_with(group_)) {
    job_.order_stop(helper, ending::training_ended(), Duration(job_.spec().grace_ms()), writes);
  }
}

void Gang::interrupt(const EndReason& reason, Duration grace, Writes& writes) {
  for (const TaskId id : job_.tasks_with(group_)) {
    job_.order_stop(id, reason, grace, writes);
    const pb::Task& task = *job_.find(id);
    if (task.awaits_gang() && !job_.status().has_stop() &&
        job_.progress(id.group).abandoned().empty())
      retry(job_, task, reason.text, writes);
  }
}

void Gang::end_if_done(Writes& writes) {
  for (const auto member : job_.description().members_of(group_)) {
    if (job_.group(member).open() + job_.unplaced(member) > 0) return;
  }
  for (const TaskId id : job_.tasks_with(group_)) job_.end_task(id, job_.find(id)->state(), writes);
}

bool Gang::only_helpers_remain() const {
  if (!job_.spec().gang() || job_.status().has_stop()) return false;
  for (std::uint32_t group = 0; group < job_.group_count(); ++group) {
    if (job_.group_spec(group).duty() == pb::GroupSpec::MAIN &&
        job_.group(group).open() + job_.unplaced(group) + job_.progress(group).unsuccessful() > 0)
      return false;
  }
  return true;
}

}  // namespace berth::core
