#include "core/node/drained_cards.hpp"

#include <algorithm>

#include "core/model/peers.hpp"

namespace berth::core {
namespace {

const std::string& card_of(const pb::KnownDevice& device) {
  return device.parent().empty() ? device.id() : device.parent();
}

}  // namespace

bool DrainedCards::is_let_go(const std::string& device) const {
  return std::ranges::count(let_go_, device, &pb::KnownDevice::id) > 0;
}

void DrainedCards::update() {
  if (state_.self.record().drained_devices().empty() && let_go_.empty()) return;
  const std::set<std::string> cards = idle_drained_cards();
  std::vector<pb::KnownDevice> devices;
  for (const auto& plugin : state_.inventory.plugins()) {
    if (is_guard(plugin.plugin()) || plugin.awaits_success()) continue;
    for (const auto& device : plugin.devices()) {
      if (cards.contains(card_of(device))) devices.push_back(device);
    }
  }
  if (std::ranges::is_permutation(devices, let_go_, {}, &pb::KnownDevice::id, &pb::KnownDevice::id))
    return;
  let_go_ = std::move(devices);
  state_.step.actions.emplace_back(Rediscover{let_go_});
}

std::set<std::string> DrainedCards::idle_drained_cards() const {
  const auto is_drained = [&](const std::string& id) {
    return std::ranges::count(state_.self.record().drained_devices(), id) > 0;
  };
  std::set<std::string> drained;
  std::set<std::string> needed;
  for (const auto* device : state_.inventory.devices()) {
    if (is_drained(device->id()) || is_drained(card_of(*device))) {
      drained.insert(card_of(*device));
    } else if (is_offered(*device)) {
      needed.insert(card_of(*device));
    }
  }
  for (const auto& [id, container] : state_.containers) {
    if (container.is<phase::Ended>()) continue;
    if (container.record.devices_unknown()) return {};
    for (const auto* share : openable_devices(container.record.assignment())) {
      if (const auto* device = state_.inventory.find(share->id())) needed.insert(card_of(*device));
    }
  }
  std::erase_if(drained, [&](const std::string& card) { return needed.contains(card); });
  return drained;
}

}  // namespace berth::core
