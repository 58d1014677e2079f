#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// Adds each process's memory to the entry of `work.uses` whose container it is in. A process that
/// cannot be placed with certainty, or has no figure, adds nothing and is told of in `work.doubt`.
void charge_containers(const MemoryByProcess& processes, pb::DeviceWork& work);

}  // namespace berth::devices
