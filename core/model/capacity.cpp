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

const pb::Assignment* Capacity::find(HolderId id) const {
  const auto find_in = [](const auto& holders, const auto& key) {
    const auto found = holders.find(key);
    return found == holders.end() ? nullptr : &found->second;
  };
  if (const auto container = id.container()) return find_in(containers_, *container);
  const auto executor = id.executor();
  return executor ? find_in(executors_, *executor) : nullptr;
}

void Capacity::add_container(const pb::Assignment& assignment) {
  if (containers_.emplace(id_of(assignment), assignment).second && is_occupant(assignment))
    take(assignment);
}

void Capacity::add_executor(const pb::Assignment& assignment) {
  const ExecutorId id = executor_id_of(assignment);
  if (!executors_.emplace(id, assignment).second) return;
  take(assignment);
  for (const auto* task : tasks_in(id)) give(*task);
}

void Capacity::remove(ContainerId id) {
  const auto entry = containers_.extract(id);
  if (entry && is_occupant(entry.mapped())) give(entry.mapped());
}

void Capacity::remove(ExecutorId id) {
  const auto entry = executors_.extract(id);
  if (!entry) return;
  give(entry.mapped());
  for (const auto* task : tasks_in(id)) take(*task);
}

std::vector<const pb::Assignment*> Capacity::occupants() const {
  std::vector<const pb::Assignment*> found;
  found.reserve(executors_.size() + containers_.size());
  for (const auto& [id, assignment] : executors_) found.push_back(&assignment);
  for (const auto& [id, assignment] : containers_) {
    if (is_occupant(assignment)) found.push_back(&assignment);
  }
  return found;
}

const pb::Assignment* Capacity::find_occupant(HolderId id) const {
  const pb::Assignment* found = find(id);
  return found != nullptr && is_occupant(*found) ? found : nullptr;
}

std::vector<const pb::Assignment*> Capacity::tasks_in(ExecutorId executor) const {
  std::vector<const pb::Assignment*> found;
  for (auto task = containers_.lower_bound({executor.job});
       task != containers_.end() && task->first.job == executor.job; ++task) {
    if (executor_of(task->second) == executor) found.push_back(&task->second);
  }
  return found;
}

Room Capacity::room_in(ExecutorId executor) const {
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
