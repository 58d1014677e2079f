#include "core/capacity.hpp"

#include <algorithm>
#include <set>

#include "core/amounts.hpp"
#include "core/device_choice.hpp"
#include "core/users.hpp"

namespace berth::core {

bool is_usable(const pb::Device& device) {
  return device.healthy() && device.withheld().empty();
}

std::string describe(const pb::DrainOrder& drain) {
  return fmt::format("drained by {}{}{}", drain.by(), drain.reason().empty() ? "" : ": ",
                     drain.reason());
}

Result<> admits_user(const pb::NodeStatus& node, std::uint32_t uid, const std::string& name) {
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
  if (held_.emplace(id_of(assignment), assignment).second) count(assignment, 1);
}

void Capacity::release(ContainerId id) {
  if (const auto entry = held_.extract(id)) count(entry.mapped(), -1);
}

void Capacity::count(const pb::Assignment& assignment, std::int64_t sign) {
  used_cpu_ += sign * assignment.cpu();
  used_memory_ += sign * assignment.memory_bytes();
  for (const auto& device : assignment.devices()) {
    const auto used = used_shares_[device.id()] += sign * device.share();
    if (used == 0) used_shares_.erase(device.id());
  }
}

std::int64_t Capacity::free_share(const pb::Device& device) const {
  if (!is_usable(device)) return 0;
  const auto used = used_shares_.find(device.id());
  return used == used_shares_.end() ? kWhole : std::max<std::int64_t>(0, kWhole - used->second);
}

std::optional<std::vector<pb::DeviceShare>> Capacity::pick(const pb::Resources& request) const {
  if (request.cpu() > free_cpu()) return std::nullopt;
  if (request.memory_bytes() > std::max<std::int64_t>(0, free_memory())) return std::nullopt;
  std::vector<pb::DeviceShare> picked;
  for (const auto& wanted : request.devices()) {
    const std::int64_t share = std::min(wanted.amount(), kWhole);
    const auto count = static_cast<std::size_t>(wanted.amount() / share);
    std::vector<Candidate> candidates;
    for (const auto& device : status_.devices()) {
      const auto free = device.kind() == wanted.kind() ? free_share(device) : 0;
      if (free >= share && suits(device, wanted)) candidates.push_back({&device, free});
    }
    if (candidates.size() < count) return std::nullopt;
    choose_devices(status_, wanted, count, candidates);
    for (const auto& chosen : candidates) {
      auto& device = picked.emplace_back();
      device.set_id(chosen.device->id());
      device.set_kind(wanted.kind());
      device.set_share(share);
    }
  }
  return picked;
}

Result<> Capacity::check(const pb::Assignment& assignment) const {
  const auto& user = assignment.user();
  if (auto admitted = admits_user(status_, user.uid(), user.name()); !admitted) return admitted;
  if (status_.disk_full()) return fail("its disk is full");
  if (assignment.cpu() > free_cpu()) return fail("not enough cpu is free");
  if (assignment.memory_bytes() > std::max<std::int64_t>(0, free_memory())) {
    return fail("not enough memory is free");
  }
  std::set<std::string_view> seen;
  for (const auto& wanted : assignment.devices()) {
    const auto device = std::ranges::find(status_.devices(), wanted.id(), &pb::Device::id);
    if (device == status_.devices().end()) return fail("there is no device {}", wanted.id());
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
