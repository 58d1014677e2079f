#include "core/model/peers.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

namespace berth::core {
namespace {

bool holds(const pb::Assignment& assignment, std::string_view device) {
  return std::ranges::count(assignment.devices(), device, &pb::DeviceShare::id) > 0;
}

bool take_own_device(pb::Assignment& assignment, const std::string& device) {
  auto& devices = *assignment.mutable_devices();
  const auto taken = std::ranges::remove(devices, device, &pb::DeviceShare::id);
  const bool had_it = !taken.empty();
  devices.erase(taken.begin(), devices.end());
  return had_it;
}

}  // namespace

pb::Assignment as_peer(const pb::Assignment& task) {
  pb::Assignment peer;
  *peer.mutable_container() = task.container();
  *peer.mutable_devices() = task.devices();
  if (task.has_executor()) *peer.mutable_executor() = task.executor();
  return peer;
}

void make_peers(const std::vector<pb::Assignment*>& tasks) {
  std::map<std::string_view, std::size_t> first_holders;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    for (const auto& device : tasks[i]->devices()) first_holders.try_emplace(device.id(), i);
  }
  for (pb::Assignment* task : tasks) {
    std::set<std::size_t> listed;
    for (const auto& [device, holder] : first_holders) {
      if (!holds(*task, device)) listed.insert(holder);
    }
    for (const std::size_t holder : listed) *task->add_peers() = as_peer(*tasks[holder]);
  }
}

std::vector<const pb::DeviceShare*> openable_devices(const pb::Assignment& assignment) {
  std::vector<const pb::DeviceShare*> all;
  for (const auto& device : assignment.devices()) all.push_back(&device);
  for (const auto& peer : assignment.peers()) {
    for (const auto& device : peer.devices()) {
      if (std::ranges::count(all, device.id(), &pb::DeviceShare::id) == 0) all.push_back(&device);
    }
  }
  return all;
}

std::vector<std::string> peer_devices(const pb::Assignment& assignment) {
  std::vector<std::string> ids;
  for (const auto* device : openable_devices(assignment)) {
    if (!holds(assignment, device->id())) ids.push_back(device->id());
  }
  return ids;
}

bool is_peer_device(const pb::Assignment& assignment, const std::string& device) {
  return !holds(assignment, device) &&
         std::ranges::any_of(assignment.peers(),
                             [&](const pb::Assignment& peer) { return holds(peer, device); });
}

bool may_open(const pb::Assignment& assignment, const std::string& device) {
  return holds(assignment, device) || is_peer_device(assignment, device);
}

bool take_device(pb::Assignment& assignment, const std::string& device) {
  bool had_it = take_own_device(assignment, device);
  for (auto& peer : *assignment.mutable_peers()) had_it = take_own_device(peer, device) || had_it;
  return had_it;
}

}  // namespace berth::core
