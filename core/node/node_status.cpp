#include "core/node/node_status.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/model/device_choice.hpp"
#include "core/node/device_forms.hpp"

namespace berth::core {
namespace {

/// Why the node takes no work at all. It is empty if the node does.
std::string fault_of_node(const StatusSources& sources) {
  const std::string plugin = sources.inventory.unguarded_plugin();
  if (plugin.empty()) return sources.faults.of_node();
  return fmt::format(
      "the {} plugin has only failed since the machine started, so its devices cannot be kept "
      "from jobs; mend it, or take it out of 'plugins'",
      plugin);
}

void show_fault(const pb::DeviceState& state, pb::Device& device) {
  if (state.fault().empty()) return;
  const std::string remedy = has_lasting_fault(state)
                                 ? "it returns with 'berth resume --device'"
                                 : "it returns once it has stayed well, or with 'berth resume'";
  device.set_reason(state.fault() + "; " + (device.healthy() ? remedy : device.reason()));
  device.set_healthy(false);
}

void show_bitstream(const pb::DeviceState& state, pb::Device& device) {
  // Only the node knows what it has loaded, so a plugin's attributes of these names are dropped.
  auto& attributes = *device.mutable_attributes();
  const auto is_reserved = [](const pb::Attribute& one) {
    return one.key() == kBitstreamAttribute || one.key() == kBitstreamNameAttribute;
  };
  attributes.erase(std::ranges::remove_if(attributes, is_reserved).begin(), attributes.end());
  if (state.bitstream_sha256().empty()) return;
  const auto add = [&](std::string_view key, const std::string& value) {
    pb::Attribute& attribute = *attributes.Add();
    attribute.set_key(std::string(key));
    attribute.set_value(value);
  };
  add(kBitstreamAttribute, state.bitstream_sha256());
  add(kBitstreamNameAttribute, state.bitstream_name());
}

pb::Device offer_of(const pb::KnownDevice& known, const StatusSources& sources) {
  pb::Device device = shown_device(known);
  const pb::DeviceState& state = sources.inventory.states().of(known.id());
  show_fault(state, device);
  show_bitstream(state, device);
  if (const auto found = sources.withheld.find(known.id()); found != sources.withheld.end())
    device.set_withheld(found->second);
  if (auto fault = sources.faults.of_device(known.id()); !fault.empty() && device.healthy()) {
    device.set_healthy(false);
    device.set_reason(std::move(fault));
  }
  return device;
}

void leave_out(const pb::KnownDevice& known, const std::string& id, const std::string& reason,
               pb::NodeStatus& status) {
  if (std::ranges::count(status.left_out(), id, &pb::LeftOutDevice::id) > 0) return;
  pb::LeftOutDevice& entry = *status.add_left_out();
  entry.set_id(id);
  entry.set_kind(known.kind());
  entry.set_model(known.model());
  entry.set_reason(reason);
}

/// Whether a plugin's device is the card that a guard has found. Without its files, as when it is
/// gone, the UUID tells.
bool is_same_card(const pb::KnownDevice& device, const pb::KnownDevice& card) {
  const auto is_cards = [&](const pb::DeviceFile& file) {
    return file.has_number() && std::ranges::any_of(card.files(), [&](const pb::DeviceFile& own) {
             return !own.shared() && number_of(own.number()) == number_of(file.number());
           });
  };
  return device.id() == card.address() || device.id() == card.bus_id() ||
         std::ranges::any_of(device.files(), is_cards);
}

/// Names every device that the node knows of and does not offer, whole or in parts.
void add_left_out(const Inventory& inventory, pb::NodeStatus& status) {
  const auto devices = inventory.devices();
  for (const auto* known : devices) {
    if (known != inventory.find(known->id())) continue;
    const auto is_part = [&](const auto* other) {
      return other->parent() == known->id() && !other->gone();
    };
    const bool has_parts = known->divided() && std::ranges::any_of(devices, is_part);
    if (has_parts || is_offered(*known)) continue;
    leave_out(*known, known->id(),
              known->excluded() ? known->withheld() : "it is divided, and has no parts", status);
  }
  if (inventory.awaits_answers()) return;
  for (const auto& guard : inventory.plugins()) {
    if (!is_guard(guard.plugin())) continue;
    for (const auto& card : guard.devices()) {
      // An AMD card has files for more partitions than it is divided into.
      if (card.bus_id().starts_with("amdgpu_xcp") ||
          std::ranges::any_of(devices, [&](const auto* one) { return is_same_card(*one, card); }))
        continue;
      leave_out(card, card.address().empty() ? card.bus_id() : card.address(),
                fmt::format("the {} plugin does not {}", card.plugin(),
                            inventory.is_configured(card.plugin()) ? "list it" : "run"),
                status);
    }
  }
}

}  // namespace

pb::NodeStatus status_of(const StatusSources& sources) {
  pb::NodeStatus status = sources.machine;
  status.set_discovering(sources.inventory.awaits_answers());
  status.set_rule_repairs(sources.self.rule_repairs());
  status.set_recoveries(sources.self.recoveries());
  *status.mutable_incidents() = sources.self.incidents();

  status.set_disk_full(sources.disk != Disk::ok);
  if (status.disk_full()) status.add_warnings(std::string(kDiskFullWarning));
  if (const std::string& fault = sources.faults.of_images(); !fault.empty()) {
    status.set_runs_images(false);
    status.set_why_no_images(fault);
    status.add_warnings("it runs no images: " + fault);
  }
  status.set_fault(fault_of_node(sources));
  if (!status.fault().empty()) status.add_warnings("out of service: " + status.fault());

  for (const auto* known : sources.inventory.devices()) {
    if (!is_offered(*known)) continue;
    pb::Device& device = *status.add_devices() = offer_of(*known, sources);
    if (!status.fault().empty())
      device.set_withheld("its node is out of service: " + status.fault());
  }
  add_left_out(sources.inventory, status);
  for (const auto& plugin : sources.inventory.plugins()) {
    status.mutable_warnings()->MergeFrom(plugin.warnings());
    if (!plugin.topology().devices().empty()) *status.add_topologies() = plugin.topology();
    if (!plugin.error().empty())
      status.add_warnings(fmt::format("the {} plugin failed: {}", plugin.plugin(), plugin.error()));
  }
  return status;
}

}  // namespace berth::core
