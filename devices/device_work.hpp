#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// A command outlives the plugin that started it, because a kill could leave a card half
/// programmed. This withholds the devices on which such a one is still at work.
void withhold_busy_devices(const pb::Discover& request, pb::Discovery& found);

}  // namespace berth::devices
