#include "core/model/capacity.hpp"

#include <algorithm>
#include <set>

#include "core/model/users.hpp"

namespace berth::core {

std::string describe(const pb::DrainOrder& drain) {
  return fmt::format("drained by {}{}{}", drain.by(), drain.reason().empty() ? "" : ": ",
                     drain.reason());
}

Expected<> admits_user(const pb::NodeStatus& node, std::uint32_t uid, const std::string& name) {
  if (node.remote() && name.empty()) {
    return fail("uid {} has no account, and a node on another host knows users only by name", uid);
  }
  const bool by_name = node.remote() || uid == kNoUid;
  if (node.has_only_uid() && (by_name ? node.only_user() != name : node.only_uid() != uid)) {
    return fail("the node manager is not root, so it runs only the jobs of its own user (uid {})",
                node.only_uid());
  }
  if ((uid == 0 || name == "root") && !node.allow_root_jobs()) {
    return fail(
        "jobs as root are refused; submit as another user, or set allow_root_jobs in the "
        "node's configuration");
  }
  return {};
}

void Capacity::hold(const pb::Assignment& assignment) {
  const ContainerId id = id_of(assignment);
  const bool is_executor = is_executor_group(id.task.group);
  if (!(is_executor ? executors_ : held_).emplace(id, assignment).second) return;
  if (is_occupant(assignment)) take(assignment);
  if (!is_executor) return;
  for (const auto* task : tasks_in(id)) give(*task);
}

void Capacity::release(ContainerId id) {
  const bool is_executor = is_executor_group(id.task.group);
  const auto entry = (is_executor ? executors_ : held_).extract(id);
  if (!entry) return;
  if (is_occupant(entry.mapped())) give(entry.mapped());
  if (!is_executor) return;
  for (const auto* task : tasks_in(id)) take(*task);
}

std::vector<const pb::Assignment*> Capacity::occupants() const {
  std::vector<const pb::Assignment*> found;
  for (const Holders* holders : {&executors_, &held_}) {
    for (const auto& [id, assignment] : *holders) {
      if (is_occupant(assignment)) found.push_back(&assignment);
    }
  }
  return found;
}

const pb::Assignment* Capacity::find_occupant(ContainerId id) const {
  const Holders& holders = is_executor_group(id.task.group) ? executors_ : held_;
  const auto found = holders.find(id);
  return found != holders.end() && is_occupant(found->second) ? &found->second : nullptr;
}

std::vector<const pb::Assignment*> Capacity::tasks_in(ContainerId executor) const {
  std::vector<const pb::Assignment*> found;
  for (auto task = held_.lower_bound({executor.job});
       task != held_.end() && task->first.job == executor.job; ++task) {
    if (id_of(task->second.executor()) == executor) found.push_back(&task->second);
  }
  return found;
}

Room Capacity::room_in(ContainerId executor) const {
  Room room = inside(executors_.at(executor));
  for (const auto* task : tasks_in(executor)) room.take(*task);
  return room;
}

Expected<> Capacity::check(const pb::Assignment& assignment) const {
  const auto& user = assignment.user();
  if (auto admitted = admits_user(status(), user.uid(), user.name()); !admitted) return admitted;
  if (status().disk_full()) return fail("its disk is full");
  if (!status().fault().empty()) return fail("it is out of service: {}", status().fault());
  if (assignment.cpu() > free_cpu()) return fail("not enough cpu is free");
  if (assignment.memory_bytes() > std::max<std::int64_t>(0, free_memory())) {
    return fail("not enough memory is free");
  }
  std::set<std::string_view> seen;
  for (const auto& wanted : assignment.devices()) {
    const auto device = std::ranges::find(status().devices(), wanted.id(), &pb::Device::id);
    if (device == status().devices().end()) return fail("there is no device {}", wanted.id());
    if (!device->healthy()) return fail("{} is unhealthy: {}", wanted.id(), device->reason());
    if (!is_usable(*device)) return fail("{} is withheld: {}", wanted.id(), device->withheld());
    if (wanted.share() <= 0 || wanted.share() > free_share(*device) ||
        !seen.insert(wanted.id()).second) {
      return fail("{} is already in use", wanted.id());
    }
  }
  return {};
}

}  // namespace berth::core
