// Starts tasks in a job's executors, and gives up the executors that it has no more use for.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {

void Scheduler::tend_executors(Job& job) {
  std::vector<ContainerId> changed = job.take_changed_executors();
  const auto is_spare = [&](ContainerId id) {
    const pb::Slot& slot = job.executors().at(id).slot();
    const Node& node = nodes_.at(slot.node());
    // One on a node that is offline or starting is kept, as that node's tasks are.
    const bool spoilt =
        node.link && !node.record.status().discovering() &&
        (!why_closed(node).empty() || !node.capacity.emptied().has_free(slot.assignment()));
    return (spoilt || !job.keeps(id)) &&
           std::ranges::none_of(node.capacity.tasks_in(id), [&](const pb::Assignment* task) {
             return job.open_attempt(id_of(*task)) != nullptr;
           });
  };
  bool released = false;
  for (const ContainerId id : changed) {
    if (!is_spare(id)) continue;
    release_executor(job, id);
    released = true;
  }
  // That brings it back here, with all its executors changed.
  if (released || disk_ != Disk::ok) return;
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.executors_of(group) != 0 && job.startable(group) > 0)
      fill_executors(job, group, changed);
  }
}

std::optional<pb::Slot> Scheduler::slot_in(const Job& job, std::uint32_t group,
                                           ContainerId executor, const Room& room) const {
  const pb::Executor& held = job.executors().at(executor);
  if (executor.task.group != job.executors_of(group) || held.evicted() ||
      !why_closed(nodes_.at(held.slot().node())).empty())
    return std::nullopt;
  const pb::Resources& resources = job.group_spec(group).resources();
  auto devices = room.pick(resources);
  if (!devices) return std::nullopt;
  pb::Slot slot = slot_for({group, 1, resources}, held.slot().node(), std::move(*devices));
  *slot.mutable_assignment()->mutable_executor() = to_ref(executor);
  return slot;
}

/// Tasks are dealt out in rounds, so that they spread over the executors.
void Scheduler::fill_executors(Job& job, std::uint32_t group,
                               std::span<const ContainerId> changed) {
  const bool whole = job.gang_of(group).has_value();
  std::deque<std::pair<ContainerId, Room>> rooms;
  const auto add = [&](ContainerId id) {
    rooms.emplace_back(id, nodes_.at(job.executors().at(id).slot().node()).capacity.room_in(id));
  };
  if (whole) {
    for (const auto& [id, executor] : job.executors()) add(id);
  } else {
    std::ranges::for_each(changed, add);
  }
  const std::uint32_t wanted = job.startable(group);
  Plan plan;
  for (; !rooms.empty() && plan.size() < wanted; rooms.pop_front()) {
    auto& [id, room] = rooms.front();
    auto slot = slot_in(job, group, id, room);
    if (!slot) continue;
    room.take(plan.emplace_back(std::move(*slot)).assignment());
    rooms.emplace_back(id, std::move(room));
  }
  if (plan.empty() || (whole && plan.size() < wanted)) return;
  start_tasks(job, std::move(plan));
  touch(job);
}

void Scheduler::vacate(Node& node, ContainerId id) {
  const auto held = node.capacity.held().find(id);
  if (held == node.capacity.held().end()) return;
  if (const auto job = jobs_.find(id.job); job != jobs_.end() && held->second.has_executor()) {
    job->second.note_change(id_of(held->second.executor()));
    jobs_to_tend_.insert(id.job);
  }
  node.capacity.release(id);
}

void Scheduler::release_executor(Job& job, ContainerId id) {
  Node& node = nodes_.at(job.executors().at(id).slot().node());
  job.remove_executor(id, step_.writes);
  ledger_.close(id, now_.wall_ms, shares_);
  node.capacity.release(id);
  publish(node);
  touch(job);
}

}  // namespace berth::core
