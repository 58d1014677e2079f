// The part of the inventory that plugins do not know: faults that have been seen, and FPGA images.

#include <algorithm>

#include "core/model/device_choice.hpp"
#include "core/model/users.hpp"
#include "core/node/inventory.hpp"

namespace berth::core {

const pb::DeviceState& Inventory::state_of(const std::string& id) const {
  const auto found = std::ranges::find(record_.states(), id, &pb::DeviceState::id);
  return found == record_.states().end() ? pb::DeviceState::default_instance() : *found;
}

pb::DeviceState& Inventory::edit_state(const std::string& id) {
  auto& states = *record_.mutable_states();
  const auto found = std::ranges::find(states, id, &pb::DeviceState::id);
  if (found != states.end()) return *found;
  states.Add()->set_id(id);
  return *states.rbegin();
}

void Inventory::set_image(const std::string& id, const std::string& sha256,
                          const std::string& name) {
  pb::DeviceState& state = edit_state(id);
  state.set_image_sha256(sha256);
  state.set_image_name(name);
}

bool Inventory::pass_to(const std::string& id, const pb::User& user) {
  pb::DeviceState& state = edit_state(id);
  if (state.has_image_user() && same_user(state.image_user(), user)) return false;
  *state.mutable_image_user() = user;
  set_image(id, "", "");
  return true;
}

void Inventory::set_lasting_fault(const std::string& id, const std::string& fault) {
  pb::DeviceState& state = edit_state(id);
  state.set_fault(fault);
  state.set_fault_at(0);
}

void Inventory::clear_faults(const std::string& id) {
  for (auto& state : *record_.mutable_states()) {
    if (id.empty() || state.id() == id) state.clear_fault();
  }
}

/// Takes the faults out of the answer, and with them all that would make it differ from the last.
void Inventory::update_faults(pb::Discovery& found) {
  std::map<std::string, std::string> faults;
  for (auto& device : *found.mutable_devices()) {
    if (!device.fault().empty()) faults[device.id()] = std::exchange(*device.mutable_fault(), {});
  }
  const std::int64_t now = std::max<std::int64_t>(1, found.found_at());
  for (const auto& device : found.devices()) {
    const auto seen =
        faults.contains(device.id()) ? faults.find(device.id()) : faults.find(device.parent());
    const pb::DeviceState& known = state_of(device.id());
    const bool lasting = !known.fault().empty() && known.fault_at() == 0;
    if (lasting || (seen == faults.end() && known.fault().empty())) continue;
    pb::DeviceState& state = edit_state(device.id());
    if (seen != faults.end()) {
      state.set_fault(seen->second);
      set_image(device.id(), "", "");
    }
    if (seen != faults.end() || !device.healthy() || now < state.fault_at()) {
      state.set_fault_at(now);
    } else if (now - state.fault_at() >= found.fault_hold_ms()) {
      state.clear_fault();
    }
  }
  found.clear_found_at();
  found.clear_fault_hold_ms();
  found.clear_unsettled();
}

pb::Device Inventory::view_of(const pb::Device& device) const {
  pb::Device view = device;
  const pb::DeviceState& state = state_of(device.id());
  if (!state.fault().empty()) {
    const std::string remedy = state.fault_at() == 0
                                   ? "it returns with 'berth resume'"
                                   : "it returns once it has stayed well, or with 'berth resume'";
    view.set_reason(state.fault() + "; " + (device.healthy() ? remedy : device.reason()));
    view.set_healthy(false);
  }
  // A plugin's own word on the image must not pass for the node's.
  auto& attributes = *view.mutable_attributes();
  const auto is_reserved = [](const pb::Attribute& one) {
    return one.key() == kImageAttribute || one.key() == kImageNameAttribute;
  };
  attributes.erase(std::ranges::remove_if(attributes, is_reserved).begin(), attributes.end());
  if (state.image_sha256().empty()) return view;
  for (const auto& [key, value] : {std::pair(kImageAttribute, state.image_sha256()),
                                   {kImageNameAttribute, state.image_name()}}) {
    auto& attribute = *attributes.Add();
    attribute.set_key(std::string(key));
    attribute.set_value(value);
  }
  return view;
}

pb::InventoryRecord Inventory::lasting_record() const {
  pb::InventoryRecord lasting = record_;
  for (auto& plugin : *lasting.mutable_plugins())
    std::ranges::for_each(*plugin.mutable_devices(), clear_usage);
  return lasting;
}

}  // namespace berth::core
