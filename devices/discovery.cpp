// What is added to every plugin's answer.

#include <algorithm>

#include "base/text.hpp"
#include "core/node/device_forms.hpp"
#include "devices/device_file.hpp"
#include "devices/device_work.hpp"
#include "devices/outsiders.hpp"
#include "native/sys/process.hpp"

namespace berth::devices {
namespace {

/// All that a node has goes into one message to the scheduler.
constexpr int kMaxDevices = 1024;
constexpr std::size_t kMaxAnswerBytes = std::size_t{2} << 20;

/// A part of a card is named by its card's id too, and a card by "INDEX:MINOR".
bool is_named(const pb::FoundDevice& device, const std::string& name) {
  return name == device.id() || name == device.parent() ||
         (device.has_index() && device.has_minor_number() &&
          name == fmt::format("{}:{}", device.index(), device.minor_number()));
}

void apply_allow_list(const pb::Discover& request, pb::Discovery& found) {
  if (request.only().empty()) return;
  for (auto& device : *found.mutable_devices()) {
    if (std::ranges::any_of(request.only(),
                            [&](const std::string& name) { return is_named(device, name); }))
      continue;
    device.set_excluded(true);
    device.set_withheld(fmt::format("plugins.{}.only does not name it", request.plugin()));
  }
  for (const auto& name : request.only()) {
    if (name != "none" && found.error().empty() &&
        std::ranges::none_of(found.devices(), [&](const pb::FoundDevice& device) {
          return is_named(device, name);
        })) {
      found.add_warnings(
          fmt::format("plugins.{}.only names {}, which was not found", request.plugin(), name));
    }
  }
}

/// A device that is let go is answered for as it was last seen, whatever is being done to it. Only
/// a fault from before is still passed on.
void recall_let_go(const pb::Discover& request, pb::Discovery& found) {
  auto& devices = *found.mutable_devices();
  const auto is_let_go = [&](const std::string& id) {
    return std::ranges::count(request.let_go(), id, &pb::KnownDevice::id) > 0;
  };
  const auto is_new_part = [&](const pb::FoundDevice& device) {
    return is_let_go(device.parent()) && !is_let_go(device.id());
  };
  devices.erase(std::ranges::remove_if(devices, is_new_part).begin(), devices.end());
  for (const auto& known : request.let_go()) {
    const auto seen = std::ranges::find(devices, known.id(), &pb::FoundDevice::id);
    pb::FoundDevice& device = seen == devices.end() ? *devices.Add() : *seen;
    pb::FoundDevice recalled = core::found_device(known);
    for (auto& file : *recalled.mutable_files()) {
      // Reloading a driver can move a number, and a file may be away during a reset.
      if (pb::DeviceFile now = file; look_up_number(now) && now.has_number()) file = std::move(now);
    }
    recalled.set_fault(device.fault());
    recalled.set_fault_lasts(device.fault_lasts());
    recalled.set_let_go(!found.needs_restart());
    recalled.set_withheld(recalled.let_go() ? "Berth has let go of it"
                                            : "Berth is letting go of it");
    device = std::move(recalled);
  }
}

/// Ids and kinds go into paths, lists and manifests.
std::string fault_in(const pb::Discovery& found) {
  if (found.devices_size() > kMaxDevices || found.ByteSizeLong() > kMaxAnswerBytes) {
    return fmt::format("it lists more than the limit of {} devices or 2 MiB", kMaxDevices);
  }
  for (const auto& device : found.devices()) {
    for (const auto& name : {device.id(), device.kind()}) {
      if (!is_plain_name(name))
        return fmt::format("'{}' is not a valid id or kind; {}", name, kPlainNameRule);
    }
  }
  return {};
}

}  // namespace

pb::Discovery run_discovery(Plugin& plugin, const pb::Discover& request) {
  pb::Discovery found = plugin.discover(request);
  found.set_plugin(request.plugin());
  found.set_found_at(native::wall_clock_ms());
  if (found.error().empty()) recall_let_go(request, found);
  if (const std::string fault = fault_in(found); !fault.empty()) {
    found.clear_devices();
    found.clear_topology();
    found.set_error(fault);
  }
  for (auto& device : *found.mutable_devices()) {
    device.set_plugin(request.plugin());
    if (!request.commands().program().empty()) device.set_programmable(true);
    if (!request.commands().prepare().empty()) device.set_needs_prepare(true);
    if (!request.commands().clean_up().empty()) device.set_needs_clean_up(true);
  }
  apply_allow_list(request, found);
  find_outsiders(request, found);
  if (request.captured_report().empty()) withhold_busy_devices(request, found);
  return found;
}

}  // namespace berth::devices
