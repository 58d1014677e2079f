#pragma once

// What the driver keeps in /dev, /proc and /sys.

#include "devices/nvidia/survey.hpp"
#include "devices/plugin.hpp"

namespace berth::devices::nvidia {

/// The driver owns its majors, so a card or an instance that is not listed is denied too.
void add_driver_nodes(const pb::Discover& request, pb::Discovery& found);

/// The cards that the kernel's driver has, in the order of their addresses.
Survey cards_in_proc(const pb::Discover& request);

/// Fills in what the card lacks of its NUMA node and CPUs.
void complete_affinity(const pb::Discover& request, pb::FoundDevice& card);

/// Lists each card and then its instances, with their device files.
void add_devices(const pb::Discover& request, const Survey& survey, pb::Discovery& found);

}  // namespace berth::devices::nvidia
