#include "core/scheduler/dispatch/executor_dispatcher.hpp"

#include <algorithm>
#include <deque>

namespace berth::core {
namespace {

/// An executor asks for whole devices, so it may have one that cannot be shared. A task that asks
/// for a share then gets all of that device, since it would otherwise wait for ever.
std::optional<std::vector<pb::DeviceShare>> pick_in(const Room& executor,
                                                    const pb::Resources& request) {
  auto devices = executor.pick(request);
  const auto& offered = executor.status().devices();
  if (devices || std::ranges::none_of(offered, &pb::Device::whole_only)) return devices;
  pb::Resources whole = request;
  for (auto& wanted : *whole.mutable_devices()) {
    pb::Resources alone;
    *alone.add_devices() = wanted;
    if (!executor.fits(alone)) wanted.set_amount(std::max(wanted.amount(), kWhole));
  }
  return executor.pick(whole);
}

}  // namespace

void ExecutorDispatcher::look_at(JobId id, const std::set<ExecutorId>& noted) {
  const Job* job = jobs_.find(id);
  if (job == nullptr) return;
  std::vector<ExecutorId> changed;
  editor_.annotate(id, [&](Job& own) {
    for (const ExecutorId executor : noted) own.note_change(executor);
    changed = own.take_changed_executors();
    return false;
  });
  bool removed = false;
  for (const ExecutorId executor : changed) {
    if (!is_spare(*job, executor)) continue;
    remove(executor);
    removed = true;
  }
  // A removal puts the job on the agenda again, with all its executors changed.
  if (removed || cluster_.disk() != Disk::ok) return;
  for (std::uint32_t group = 0; group < job->group_count(); ++group) {
    if (!job->executors_of(group) || job->startable(group) == 0) continue;
    if (Plan plan = plan_for(*job, group, changed); !plan.empty())
      editor_.edit(id, [&](Job& own) { attempts_.start(own, std::move(plan)); });
  }
}

void ExecutorDispatcher::remove(ExecutorId executor) {
  editor_.edit(executor.job, [&](Job& job) {
    allocator_.free(node_of(job, executor).name(), executor, txn_.now().wall_ms);
    job.remove_executor(executor, txn_.writes());
  });
}

const NodeEntry& ExecutorDispatcher::node_of(const Job& job, ExecutorId executor) const {
  return nodes_.at(job.executors().at(executor).slot().node());
}

bool ExecutorDispatcher::is_spare(const Job& job, ExecutorId executor) const {
  const NodeEntry& node = node_of(job, executor);
  // One on a node that is offline or starting is kept, as that node's tasks are.
  const bool is_unusable =
      node.has_reported() &&
      (!node.takes_work() ||
       !node.capacity.emptied().has_free(job.executors().at(executor).slot().assignment()));
  const auto is_open = [&](const pb::Assignment* task) {
    return job.open_attempt(id_of(*task)) != nullptr;
  };
  return (is_unusable || !job.keeps(executor)) &&
         std::ranges::none_of(node.capacity.tasks_in(executor), is_open);
}

/// Tasks are dealt out in rounds, so that they spread over the executors.
Plan ExecutorDispatcher::plan_for(const Job& job, std::uint32_t group,
                                  std::span<const ExecutorId> changed) const {
  const bool is_gang = job.gang_of(group).has_value();
  std::deque<std::pair<ExecutorId, Room>> rooms;
  const auto add = [&](ExecutorId id) {
    rooms.emplace_back(id, node_of(job, id).capacity.room_in(id));
  };
  if (is_gang) {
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
  return is_gang && plan.size() < wanted ? Plan() : plan;
}

std::optional<pb::Slot> ExecutorDispatcher::slot_in(const Job& job, std::uint32_t group,
                                                    ExecutorId executor, const Room& room) const {
  const NodeEntry& node = node_of(job, executor);
  if (executor.set != job.executors_of(group) || job.executors().at(executor).evicted() ||
      !node.takes_work())
    return std::nullopt;
  const pb::Resources& resources = job.group_spec(group).resources();
  auto devices = pick_in(room, resources);
  if (!devices) return std::nullopt;
  pb::Slot slot =
      slot_for({Claimant::of_group(group), 1, resources}, node.name(), std::move(*devices));
  *slot.mutable_assignment()->mutable_executor() = to_ref(executor);
  return slot;
}

}  // namespace berth::core
