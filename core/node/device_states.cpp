#include "core/node/device_states.hpp"

#include <algorithm>
#include <map>

#include "core/model/users.hpp"

namespace berth::core {

const pb::DeviceState& DeviceStates::of(const std::string& id) const {
  const auto found = std::ranges::find(records_, id, &pb::DeviceState::id);
  return found == records_.end() ? pb::DeviceState::default_instance() : *found;
}

pb::DeviceState& DeviceStates::edit(const std::string& id) {
  const auto found = std::ranges::find(records_, id, &pb::DeviceState::id);
  if (found != records_.end()) return *found;
  pb::DeviceState& added = *records_.Add();
  added.set_id(id);
  return added;
}

void DeviceStates::set_bitstream(const std::string& id, const std::string& sha256,
                                 const std::string& name) {
  pb::DeviceState& state = edit(id);
  state.set_bitstream_sha256(sha256);
  state.set_bitstream_name(name);
}

void DeviceStates::forget_bitstream(const std::string& id) {
  if (!of(id).bitstream_sha256().empty()) set_bitstream(id, "", "");
}

bool DeviceStates::pass_to(const std::string& id, const pb::User& user) {
  pb::DeviceState& state = edit(id);
  if (state.has_last_user() && same_user(state.last_user(), user)) return false;
  *state.mutable_last_user() = user;
  forget_bitstream(id);
  return true;
}

void DeviceStates::note_faults(const pb::Discovery& found) {
  std::map<std::string, const pb::FoundDevice*> struck;
  for (const auto& device : found.devices()) {
    if (!device.fault().empty()) struck[device.id()] = &device;
  }
  const std::int64_t now = std::max<std::int64_t>(1, found.found_at());  // 0 marks a lasting fault.
  for (const auto& device : found.devices()) {
    const auto news = struck.find(struck.contains(device.id()) ? device.id() : device.parent());
    const bool is_new = news != struck.end();
    if (is_new) forget_bitstream(device.id());
    const pb::DeviceState& known = of(device.id());
    if (has_lasting_fault(known) || (!is_new && known.fault().empty())) continue;
    pb::DeviceState& state = edit(device.id());
    if (is_new) {
      state.set_parent(device.parent());
      state.set_fault(news->second->fault());
      state.set_fault_at(news->second->fault_lasts() ? 0 : now);
    } else if (!device.healthy() || now < state.fault_at()) {
      // The wait begins again while the device is unwell, and when the clock has been set back.
      state.set_fault_at(now);
    } else if (now - state.fault_at() >= found.fault_hold_ms()) {
      state.clear_fault();
    }
  }
}

void DeviceStates::set_lasting_fault(const std::string& id, const std::string& fault) {
  pb::DeviceState& state = edit(id);
  state.set_fault(fault);
  state.set_fault_at(0);
}

void DeviceStates::clear_faults(const std::string& id) {
  for (auto& state : records_) {
    if (id.empty() ? !has_lasting_fault(state) : state.id() == id || state.parent() == id)
      state.clear_fault();
  }
}

}  // namespace berth::core
