#include "core/room.hpp"

#include <algorithm>

#include "core/amounts.hpp"
#include "core/device_choice.hpp"

namespace berth::core {
namespace {

using Tally = std::map<std::string, std::int64_t>;

void add(Tally& tally, const std::string& key, std::int64_t amount) {
  const auto entry = tally.try_emplace(key).first;
  entry->second += amount;
  if (entry->second == 0) tally.erase(entry);
}

std::int64_t find_or_zero(const Tally& tally, const std::string& key) {
  const auto entry = tally.find(key);
  return entry == tally.end() ? 0 : entry->second;
}

}  // namespace

bool is_usable(const pb::Device& device) {
  return device.healthy() && device.withheld().empty();
}

pb::Assignment assignment_for(const pb::Resources& request, std::vector<pb::DeviceShare> devices) {
  pb::Assignment assignment;
  assignment.set_cpu(request.cpu());
  assignment.set_memory_bytes(request.memory_bytes());
  *assignment.mutable_counted() = request.counted();
  for (auto& device : devices) *assignment.add_devices() = std::move(device);
  return assignment;
}

void Room::count(const pb::Assignment& assignment, std::int64_t sign) {
  used_cpu_ += sign * assignment.cpu();
  used_memory_ += sign * assignment.memory_bytes();
  for (const auto& device : assignment.devices())
    add(used_shares_, device.id(), sign * device.share());
  for (const auto& counted : assignment.counted())
    add(used_counts_, counted.name(), sign * counted.amount());
}

Room Room::emptied(bool mended) const {
  Room room;
  room.status_ = status_;
  room.mended_ = mended;
  return room;
}

Room Room::inside(const pb::Assignment& executor) const {
  Room room = emptied();
  room.used_cpu_ = status().cpu();
  room.used_memory_ = status().memory_bytes();
  for (const auto& device : status().devices()) room.used_shares_[device.id()] = kWhole;
  for (const auto& counted : status().counted())
    room.used_counts_[counted.name()] = counted.amount();
  room.give(executor);
  return room;
}

std::int64_t Room::free_count(const std::string& resource) const {
  const auto offered = std::ranges::find(status().counted(), resource, &pb::Count::name);
  return (offered == status().counted().end() ? 0 : offered->amount()) -
         find_or_zero(used_counts_, resource);
}

std::int64_t Room::free_share(const pb::Device& device) const {
  if (!mended_ && !is_usable(device)) return 0;
  return std::max<std::int64_t>(0, kWhole - find_or_zero(used_shares_, device.id()));
}

bool Room::has_devices(const pb::DeviceRequest& wanted) const {
  const std::int64_t share = std::min(wanted.amount(), kWhole);
  std::int64_t found = 0;
  for (const auto& device : status().devices()) {
    if (device.kind() == wanted.kind() && free_share(device) >= share && suits(device, wanted))
      found += share;
    if (found >= wanted.amount()) return true;
  }
  return false;
}

bool Room::fits(const pb::Resources& request) const {
  return request.cpu() <= free_cpu() && has_memory(request.memory_bytes()) &&
         std::ranges::all_of(request.counted(),
                             [&](const auto& wanted) { return has_count(wanted); }) &&
         std::ranges::all_of(request.devices(),
                             [&](const auto& wanted) { return has_devices(wanted); });
}

std::uint32_t Room::count_fitting(const pb::Resources& request, std::uint32_t most) const {
  std::int64_t count = most;
  const auto limit = [&](std::int64_t free, std::int64_t each) {
    if (each > 0) count = std::clamp<std::int64_t>(free / each, 0, count);
  };
  limit(free_cpu(), request.cpu());
  limit(free_memory(), request.memory_bytes());
  for (const auto& wanted : request.counted())
    limit(free_count(wanted.name()), wanted.cluster_wide() ? 0 : wanted.amount());
  for (const auto& wanted : request.devices()) {
    const std::int64_t share = std::min(wanted.amount(), kWhole);
    std::int64_t shares = 0;
    for (const auto& device : status().devices()) {
      const std::int64_t free = device.kind() == wanted.kind() ? free_share(device) : 0;
      if (free >= share && suits(device, wanted)) shares += free / share;
    }
    limit(shares, wanted.amount() / share);
  }
  return static_cast<std::uint32_t>(count);
}

std::vector<std::string> Room::lacks(const pb::Resources& request) const {
  std::vector<std::string> names;
  if (request.cpu() > free_cpu()) names.emplace_back("cpu");
  if (!has_memory(request.memory_bytes())) names.emplace_back("memory");
  for (const auto& wanted : request.counted()) {
    if (!has_count(wanted)) names.push_back(wanted.name());
  }
  for (const auto& wanted : request.devices()) {
    if (!has_devices(wanted)) names.push_back(wanted.kind());
  }
  return names;
}

std::optional<std::vector<pb::DeviceShare>> Room::pick(const pb::Resources& request) const {
  if (!fits(request)) return std::nullopt;
  std::vector<pb::DeviceShare> picked;
  for (const auto& wanted : request.devices()) {
    const std::int64_t share = std::min(wanted.amount(), kWhole);
    std::vector<Candidate> candidates;
    for (const auto& device : status().devices()) {
      const auto free = device.kind() == wanted.kind() ? free_share(device) : 0;
      if (free >= share && suits(device, wanted)) candidates.push_back({&device, free});
    }
    choose_devices(status(), wanted, static_cast<std::size_t>(wanted.amount() / share), candidates);
    for (const auto& chosen : candidates) {
      auto& device = picked.emplace_back();
      device.set_id(chosen.device->id());
      device.set_kind(wanted.kind());
      device.set_share(share);
    }
  }
  return picked;
}

bool Room::has_free(const pb::Assignment& assignment) const {
  const auto is_free = [&](const pb::DeviceShare& wanted) {
    const auto device = std::ranges::find(status().devices(), wanted.id(), &pb::Device::id);
    return device != status().devices().end() && free_share(*device) >= wanted.share();
  };
  return assignment.cpu() <= free_cpu() && has_memory(assignment.memory_bytes()) &&
         std::ranges::all_of(assignment.counted(),
                             [&](const auto& wanted) { return has_count(wanted); }) &&
         std::ranges::all_of(assignment.devices(), is_free);
}

}  // namespace berth::core
