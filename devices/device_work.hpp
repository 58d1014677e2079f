#pragma once

#include <set>

#include "devices/plugin.hpp"

namespace berth::devices {

/// A command outlives the plugin that started it, because a kill could leave a card half
/// programmed. This withholds the devices on which such a one is still at work.
void withhold_busy_devices(const pb::Discover& request, pb::Discovery& found);

/// The ids of the devices that the node's started containers hold, by their manifests.
std::set<std::string> assigned_devices(const pb::Discover& request);

}  // namespace berth::devices
