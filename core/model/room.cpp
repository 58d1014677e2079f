#include "core/model/room.hpp"

#include <algorithm>

#include "base/amounts.hpp"
#include "core/model/device_choice.hpp"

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

const std::shared_ptr<const Room::Offer>& Room::no_offer() {
  static const auto none = std::make_shared<const Offer>();
  return none;
}

std::optional<int> Room::Offer::position_of(std::string_view id) const {
  const auto found =
      std::ranges::lower_bound(positions, id, {}, &decltype(positions)::value_type::first);
  if (found == positions.end() || found->first != id) return std::nullopt;
  return found->second;
}

void Room::set_status(pb::NodeStatus status) {
  Tally used = std::exchange(used_unlisted_, {});
  for (const auto& [id, position] : offer_->positions)
    add(used, std::string(id), used_shares_[position]);

  auto offer = std::make_shared<Offer>();
  offer->status = std::move(status);
  const auto& devices = offer->status.devices();
  for (const auto& device : devices) offer->ids += device.id();
  std::string_view ids = offer->ids;
  for (int i = 0; i < devices.size(); ++i) {
    offer->positions.emplace_back(ids.substr(0, devices[i].id().size()), i);
    ids.remove_prefix(devices[i].id().size());
  }
  std::ranges::sort(offer->positions);
  for (int i = 0; i < devices.size(); ++i) {
    const bool as_before = i > 0 && suit_alike(devices[i - 1], devices[i]);
    offer->entries.push_back({offer->position_of(devices[i].id()).value_or(i),
                              as_before ? offer->entries.back().first_alike : i,
                              is_usable(devices[i])});
  }
  cpu_ = offer->status.cpu();
  memory_ = offer->status.memory_bytes();
  offer_ = std::move(offer);
  used_shares_.assign(offer_->entries.size(), 0);
  for (const auto& [id, share] : used) count_share(id, share);
}

void Room::count_share(const std::string& device, std::int64_t share) {
  if (const auto listed = offer_->position_of(device)) {
    used_shares_[*listed] += share;
  } else {
    add(used_unlisted_, device, share);
  }
}

void Room::count(const pb::Assignment& assignment, std::int64_t sign) {
  used_cpu_ += sign * assignment.cpu();
  used_memory_ += sign * assignment.memory_bytes();
  for (const auto& device : assignment.devices()) count_share(device.id(), sign * device.share());
  for (const auto& counted : assignment.counted())
    add(used_counts_, counted.name(), sign * counted.amount());
}

Room Room::emptied(bool mended) const {
  Room room;
  room.offer_ = offer_;
  room.cpu_ = cpu_;
  room.memory_ = memory_;
  room.used_shares_.resize(used_shares_.size());
  room.mended_ = mended;
  return room;
}

Room Room::inside(const pb::Assignment& executor) const {
  Room room = emptied();
  room.used_cpu_ = cpu_;
  room.used_memory_ = memory_;
  std::ranges::fill(room.used_shares_, kWhole);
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
  const auto listed = offer_->position_of(device.id());
  const std::int64_t used =
      listed ? used_shares_[*listed] : find_or_zero(used_unlisted_, device.id());
  return std::max<std::int64_t>(0, kWhole - used);
}

std::int64_t Room::free_share_at(int position) const {
  const auto [first, first_alike, usable] = offer_->entries[position];
  return usable || mended_ ? std::max<std::int64_t>(0, kWhole - used_shares_[first]) : 0;
}

template <class Visitor>
void Room::visit_suited(const pb::DeviceRequest& wanted, Visitor visit) const {
  const std::int64_t share = std::min(wanted.amount(), kWhole);
  int judged = -1;
  bool suited = false;
  for (int i = 0; std::cmp_less(i, used_shares_.size()); ++i) {
    if (used_shares_[i] > kWhole - share) continue;
    const std::int64_t free = free_share_at(i);
    if (free < share) continue;
    if (const int alike = offer_->entries[i].first_alike; std::exchange(judged, alike) != alike)
      suited = suits(status().devices(alike), wanted);
    if (suited && !visit(i, free)) return;
  }
}

bool Room::has_devices(const pb::DeviceRequest& wanted) const {
  std::int64_t missing = wanted.amount();
  visit_suited(wanted, [&](int, std::int64_t) { return (missing -= kWhole) > 0; });
  return missing <= 0;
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
    visit_suited(wanted, [&](int, std::int64_t free) {
      shares += free / share;
      return true;
    });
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
    visit_suited(wanted, [&](int position, std::int64_t free) {
      candidates.push_back({&status().devices(position), free});
      return true;
    });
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
