#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// Adds the processes outside Berth that use each device to its telemetry, and withholds a GPU
/// unless all of them are harmless. Where the driver lists no processes, open descriptors count.
void find_outsiders(const pb::Discover& request, pb::Discovery& found);

}  // namespace berth::devices
