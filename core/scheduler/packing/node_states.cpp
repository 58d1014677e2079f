#include "core/scheduler/packing/node_states.hpp"

#include <fmt/compile.h>

#include <algorithm>

#include "base/amounts.hpp"
#include "core/model/device_choice.hpp"

namespace berth::core::packing {
namespace {

constexpr std::size_t kMaxRequirements = 4096;

std::uint64_t hash_of(const std::string& node, const NodeState& state) {
  std::uint64_t hash = std::hash<std::string>()(node);
  for (const auto amount : {state.cpu, state.memory}) {
    hash = (hash ^ static_cast<std::uint64_t>(amount)) * 0x9E3779B97F4A7C15U;
    hash ^= hash >> 32U;
  }
  return hash;
}

}  // namespace

std::string requirements_of(const pb::DeviceRequest& request) {
  return fmt::format(FMT_COMPILE("{} {} {:d}{:d}{:d} {} {}"), request.kind(),
                     request.memory_bytes(), request.amount() > kWhole, request.amount() < kWhole,
                     request.bitstream().empty(), request.model().size(), request.model());
}

bool DeviceTypes::ByTraits::operator()(const pb::Device& one, const pb::Device& other) const {
  return traits_of(one) < traits_of(other);
}

TypeId DeviceTypes::type_of(const pb::Device& device) {
  const auto [entry, is_new] = ids_.try_emplace(device, static_cast<TypeId>(samples_.size()));
  if (is_new) samples_.push_back(device);
  return entry->second;
}

TypeSet DeviceTypes::suited_to(const pb::DeviceRequest& request) {
  if (by_requirements_.size() > kMaxRequirements) by_requirements_.clear();
  TypeSet& suited = by_requirements_[requirements_of(request)];
  while (suited.size() < samples_.size()) suited.push_back(suits(samples_[suited.size()], request));
  return suited;
}

NodeState state_of(const Room& room, DeviceTypes& types) {
  NodeState state{room.free_cpu(), std::max<std::int64_t>(0, room.free_memory()), {}};
  for (int i = 0; i < room.status().devices_size(); ++i) {
    const auto free = static_cast<std::int32_t>(room.free_share_at(i));
    if (free == 0) continue;
    const Cards none{types.type_of(room.status().devices(i)), free, 0};
    auto cards = std::ranges::lower_bound(state.cards, none);
    if (cards == state.cards.end() || cards->type != none.type || cards->free != free)
      cards = state.cards.insert(cards, none);
    ++cards->count;
  }
  return state;
}

void NodeGroups::add(const std::string& node, const Room& room, NodeState state, double value) {
  fingerprint_ ^= hash_of(node, state);
  const auto [entry, is_new] = slot_of_state_.try_emplace(state);
  if (is_new) {
    entry->second = unused_slot();
    slots_[entry->second].state = std::move(state);
    slots_[entry->second].value = value;
    slots_[entry->second].filled = ++now_;
  }
  const Slot slot = entry->second;
  slot_of_node_.emplace(node, slot);
  slots_[slot].nodes.emplace(node, &room);
  if (slots_[slot].first() == node) touch(slot);
}

void NodeGroups::remove(const std::string& node) {
  const auto entry = slot_of_node_.extract(node);
  if (!entry) return;
  const Slot slot = entry.mapped();
  Group& group = slots_[slot];
  fingerprint_ ^= hash_of(node, group.state);
  if (group.first() == node) touch(slot);
  group.nodes.erase(node);
  if (!group.nodes.empty()) return;
  slot_of_state_.erase(group.state);
  unused_.push_back(slot);
}

void NodeGroups::revalue(const std::function<double(const NodeState&)>& value) {
  for (const auto& [state, slot] : slot_of_state_) slots_[slot].value = value(state);
}

NodeGroups::Slot NodeGroups::unused_slot() {
  if (unused_.empty()) {
    unused_.push_back(static_cast<Slot>(slots_.size()));
    slots_.emplace_back();
    place_by_change_.push_back(by_change_.insert(by_change_.end(), unused_.back()));
  }
  const Slot slot = unused_.back();
  unused_.pop_back();
  return slot;
}

void NodeGroups::touch(Slot slot) {
  slots_[slot].changed = ++now_;
  by_change_.splice(by_change_.begin(), by_change_, place_by_change_[slot]);
}

}  // namespace berth::core::packing
