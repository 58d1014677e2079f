#include "core/scheduler/explain/shortage.hpp"

#include <algorithm>

#include "core/model/device_choice.hpp"
#include "core/scheduler/nodes/node_table.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {

namespace {

Claim with_equal_shapes_merged(Claim claim) {
  for (Claim::Member& member : std::exchange(claim.members, {})) {
    const auto same = std::ranges::find_if(claim.members, [&](const Claim::Member& other) {
      return other.in_image == member.in_image &&
             other.resources.SerializeAsString() == member.resources.SerializeAsString();
    });
    if (same == claim.members.end()) {
      claim.members.push_back(std::move(member));
    } else {
      same->count += member.count;
    }
  }
  return claim;
}

std::string why_closed(const NodeEntry& node) {
  switch (node.availability()) {
    case Availability::offline:
      return "is offline";
    case Availability::drained:
      return "is " + describe(*node.drain());
    case Availability::disk_full:
      return "has a full disk";
    case Availability::faulty:
      return "is out of service: " + node.record.status().fault();
    case Availability::discovering:
      return "is still looking for its devices, or checking its health";
    case Availability::open:
      break;
  }
  return {};
}

}  // namespace

void Shortage::Obstacle::add(std::string text) {
  if (count++ == 0) example = std::move(text);
}

std::uint32_t Shortage::Fitting::most() const {
  std::uint32_t count = 0;
  for (const auto& [value, fitting] : tasks) count = std::max(count, fitting);
  return count;
}

Shortage::Shortage(const Claim& claim)
    : claim_(with_equal_shapes_merged(claim)), fitting_(claim_.members.size()) {}

bool Shortage::suits(const Room& room) const {
  return std::ranges::any_of(claim_.members, [&](const Claim::Member& member) {
    return claim_.allows(member, room.status());
  });
}

void Shortage::add_closed_node(const NodeEntry& node) {
  if (suits(node.capacity)) closed_nodes_.add(node.name() + ' ' + why_closed(node));
}

void Shortage::add_open_node(const std::string& name, const Room& room) {
  if (!suits(room)) return;
  ++open_nodes_;
  const std::string& neighbourhood =
      claim_.together.empty() ? claim_.together : attribute_of(room.status(), claim_.together);
  for (std::size_t i = 0; i < claim_.members.size(); ++i) {
    const Claim::Member& member = claim_.members[i];
    if (!claim_.allows(member, room.status())) continue;
    const auto count =
        room.count_fitting(member.resources, claim_.apart.empty() ? member.count : 1);
    if (count > 0 && (claim_.apart.empty() ||
                      fitting_[i]
                          .places.emplace(neighbourhood, attribute_of(room.status(), claim_.apart))
                          .second)) {
      fitting_[i].tasks[neighbourhood] += count;
    }
  }
  for (const auto& wanted : claim_.members.front().resources.devices())
    add_devices(name, room, wanted);
  most_free_.raise_to(ResourceVector::kCpu, room.free_cpu());
  most_free_.raise_to(ResourceVector::kMemory, room.free_memory());
  for (const auto& counted : claim_.members.front().resources.counted())
    most_free_.raise_to(counted.name(), room.free_count(counted.name()));
}

void Shortage::add_devices(const std::string& name, const Room& room,
                           const pb::DeviceRequest& wanted) {
  std::int64_t whole = 0;
  std::int64_t largest_share = 0;
  for (int i = 0; i < room.status().devices_size(); ++i) {
    const pb::Device& device = room.status().devices(i);
    const std::int64_t free = room.free_share_at(i);
    if ((free == 0 && room.is_usable_at(i)) || !core::suits(device, wanted)) continue;
    if (!is_usable(device)) {
      unusable_devices_.add(fmt::format("{} on {} is {}: {}", device.id(), name,
                                        device.healthy() ? "withheld" : "unhealthy",
                                        device.healthy() ? device.withheld() : device.reason()));
    }
    whole += free == kWhole ? kWhole : 0;
    largest_share = std::max(largest_share, free);
  }
  most_free_.raise_to(wanted.kind(), std::max(whole, largest_share));
  all_free_.add(wanted.kind(), whole);
}

std::size_t Shortage::places_apart() const {
  std::map<std::string, std::set<std::string>> values;
  std::size_t most = 0;
  for (const Fitting& fitting : fitting_) {
    for (const auto& [neighbourhood, value] : fitting.places) {
      values[neighbourhood].insert(value);
      most = std::max(most, values[neighbourhood].size());
    }
  }
  return most;
}

bool Shortage::is_none() const {
  for (std::size_t i = 0; i < fitting_.size(); ++i) {
    if (fitting_[i].most() < claim_.members[i].count) return false;
  }
  return claim_.apart.empty() || places_apart() >= claim_.size();
}

std::string Shortage::for_one_task() const {
  const pb::Resources& wanted = claim_.members.front().resources;
  std::vector<std::string> lacking;
  for (const auto& request : wanted.devices()) {
    const std::int64_t most = most_free_[request.kind()];
    const std::int64_t all = all_free_[request.kind()];
    if (most >= request.amount()) continue;
    if (all >= request.amount()) {
      return fmt::format(" on one node; {} {} are free, at most {} on any node", format_amount(all),
                         request.kind(), format_amount(most));
    }
    lacking.push_back(fmt::format("{} {}", format_amount(most), request.kind()));
  }
  if (const auto most = most_free_[ResourceVector::kCpu]; most < wanted.cpu())
    lacking.push_back(format_amount(most) + " cpu");
  if (const auto most = most_free_[ResourceVector::kMemory]; most < wanted.memory_bytes())
    lacking.push_back(format_size(most) + " memory");
  for (const auto& counted : wanted.counted()) {
    const std::int64_t most = most_free_[counted.name()];
    if (counted.cluster_wide() || most >= counted.amount()) continue;
    lacking.push_back(
        fmt::format("{} {}", format_quantity(most, unit_of(counted.text())), counted.name()));
  }
  if (lacking.empty()) return "; no one node has all of that free";
  return fmt::format("; the most free on any node is {}", fmt::join(lacking, ", "));
}

std::string Shortage::for_gang() const {
  for (std::size_t i = 0; i < fitting_.size(); ++i) {
    const Claim::Member& member = claim_.members[i];
    if (fitting_[i].most() >= member.count) continue;
    return fmt::format("; there is room for {} of the {}{}", fitting_[i].most(), member.count,
                       fitting_.size() == 1 ? "" : " of " + core::describe(member.resources));
  }
  if (!is_none())
    return fmt::format("; that takes {} values of {}, and {} have room", claim_.size(),
                       claim_.apart, places_apart());
  return fitting_.size() == 1 ? "" : "; each shape has room, but not all together";
}

std::string Shortage::describe_room() const {
  std::string text = "needs " + core::describe(claim_);
  if (open_nodes_ > 0 && claim_.size() > 1) text += for_gang();
  if (open_nodes_ > 0 && claim_.size() == 1 && !is_none()) text += for_one_task();
  if (open_nodes_ == 0 && !claim_.apart_values_taken.empty())
    text += fmt::format("; every {} that suits it has one already", claim_.apart);
  return text;
}

std::string Shortage::describe() const {
  std::string text = describe_room();
  for (const auto* obstacle : {&closed_nodes_, &unusable_devices_}) {
    if (obstacle->count > 0) text += "; " + obstacle->example;
    if (obstacle->count > 1) text += fmt::format(" (and {} more)", obstacle->count - 1);
  }
  return text;
}

}  // namespace berth::core
