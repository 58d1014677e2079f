#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// Leaves as each device's holders the processes outside Berth that use it, and withholds a GPU
/// unless all of those are harmless. Where the driver lists none, open descriptors count.
void find_outsiders(const pb::Discover& request, pb::Discovery& found);

}  // namespace berth::devices
