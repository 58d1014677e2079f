// What is added to every plugin's answer.

#include <algorithm>

#include "base/text.hpp"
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
    if (std::ranges::none_of(request.only(),
                             [&](const std::string& name) { return is_named(device, name); }))
      device.set_excluded(true);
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
