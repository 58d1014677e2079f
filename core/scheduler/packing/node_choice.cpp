#include "core/scheduler/packing/node_choice.hpp"

#include <algorithm>

#include "base/amounts.hpp"
#include "core/model/device_choice.hpp"

namespace berth::core {

std::optional<Placement> place_on(const std::string& node, const Room& room, const Demand& demand) {
  if (!admits_user(room.status(), demand.uid, demand.user)) return std::nullopt;
  if (demand.accepts && !demand.accepts(node, room)) return std::nullopt;
  auto picked = room.pick(demand.resources);
  if (!picked) return std::nullopt;
  return Placement{node, std::move(*picked)};
}

void BitstreamIndex::add(const std::string& node, const Room& room) {
  for (const auto& device : room.status().devices()) {
    if (attribute_of(device, kBitstreamAttribute).empty() || room.free_share(device) < kWhole)
      continue;
    for (const auto key : {kBitstreamAttribute, kBitstreamNameAttribute}) {
      by_bitstream_[{by_node_[node].emplace_back(attribute_of(device, key)), node}] = &room;
    }
  }
}

void BitstreamIndex::remove(const std::string& node) {
  const auto entry = by_node_.extract(node);
  if (!entry) return;
  for (const auto& key : entry.mapped()) by_bitstream_.erase({key, node});
}

std::optional<Placement> BitstreamIndex::place(const Demand& demand) const {
  for (const auto& request : demand.resources.devices()) {
    if (auto placement = place(demand, request)) return placement;
  }
  return std::nullopt;
}

std::optional<Placement> BitstreamIndex::place(const Demand& demand,
                                               const pb::DeviceRequest& request) const {
  if (request.bitstream().empty()) return std::nullopt;
  const std::string& key =
      request.bitstream_sha256().empty() ? request.bitstream() : request.bitstream_sha256();
  std::optional<Placement> best;
  std::int64_t most = 0;
  for (auto entry = by_bitstream_.lower_bound({key, ""});
       entry != by_bitstream_.end() && entry->first.first == key && most < request.amount();
       ++entry) {
    const Room& room = *entry->second;
    auto placement = place_on(entry->first.second, room, demand);
    if (!placement) continue;
    const auto is_ready = [&](const pb::Device& device) {
      return holds_bitstream(device, request) &&
             std::ranges::count(placement->devices, device.id(), &pb::DeviceShare::id) > 0;
    };
    const auto ready = kWhole * std::ranges::count_if(room.status().devices(), is_ready);
    if (ready > std::exchange(most, std::max(most, ready))) best = std::move(placement);
  }
  return best;
}

}  // namespace berth::core
