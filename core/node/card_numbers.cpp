#include "core/node/card_numbers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "base/text.hpp"
#include "core/model/peers.hpp"

namespace berth::core {
namespace {

struct Card {
  std::string place;  // Its runtime counts in the order of this text. Empty: unknown.
  const pb::KnownDevice* device = nullptr;
};

/// Sources differ in the case of an address, and in the width of its domain.
std::string place_on_bus(const std::string& bus_id) {
  return bus_id.empty() ? "" : fmt::format("{:0>16}", to_lower(bus_id));
}

bool is_mig_instance(const pb::KnownDevice& device) {
  return device.single_only() || !device.parent().empty() || device.id().starts_with("MIG-") ||
         device.address().starts_with("MIG-");
}

/// The variable of the runtime that counts the device, if one does, and its place in that count.
std::optional<std::pair<std::string_view, std::string>> place_of(const pb::KnownDevice& device,
                                                                 const Inventory& inventory) {
  if (device.stand_in()) return std::nullopt;
  if (device.plugin() == "amd")
    return {{kRocmVariable, device.has_index() ? fmt::format("{:0>10}", device.index()) : ""}};
  // Another plugin's device may be one of NVIDIA's cards too.
  const pb::KnownDevice* card =
      device.plugin() == "nvidia" ? &device : inventory.guarded_card_of(device);
  if (card == nullptr || card->plugin() != "nvidia") return std::nullopt;
  return {{kCudaVariable, is_mig_instance(device) ? "" : place_on_bus(card->bus_id())}};
}

bool is_certain(const Card& card) {
  const auto is_isolated = [](const pb::DeviceFile& file) {
    return file.has_number() && !file.shared();
  };
  return !card.place.empty() && std::ranges::any_of(card.device->files(), is_isolated);
}

}  // namespace

std::map<std::string, CardNumber> number_cards(const pb::Assignment& assignment,
                                               const Inventory& inventory) {
  std::map<std::string_view, std::vector<Card>> by_variable;
  for (const auto* share : openable_devices(assignment)) {
    const pb::KnownDevice* device = inventory.find(share->id());
    if (device == nullptr) return {};
    if (auto place = place_of(*device, inventory))
      by_variable[place->first].push_back({std::move(place->second), device});
  }
  std::map<std::string, CardNumber> numbers;
  for (auto& [variable, cards] : by_variable) {
    std::ranges::sort(cards, {}, &Card::place);
    if (!std::ranges::all_of(cards, is_certain) ||
        std::ranges::adjacent_find(cards, {}, &Card::place) != cards.end())
      continue;
    for (std::size_t i = 0; i < cards.size(); ++i) {
      const pb::KnownDevice& device = *cards[i].device;
      // An AMD card that has no UUID of its own names no variable, but a number suits it too.
      if (!is_peer_device(assignment, device.id()) &&
          (device.visible_variable() == variable || device.plugin() == "amd"))
        numbers[device.id()] = {variable, i};
    }
  }
  return numbers;
}

}  // namespace berth::core
