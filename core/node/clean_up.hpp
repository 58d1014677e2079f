#pragma once

// Cleaning devices up after a container. The state of this work is the `awaiting_clean_up` list in
// the container's record, so a crash only repeats the commands that it interrupted. The container
// keeps its devices, and the scheduler does not learn its result, until that list is empty.

#include "core/node/inventory.hpp"
#include "core/node/node_actions.hpp"

namespace berth::core {

/// Lists those of the devices that the container may open which have a clean-up command.
void plan_clean_up(const Inventory& inventory, pb::ContainerRecord& record);

/// Orders the work on each listed device. One that no longer has a command is taken off the list.
void order_clean_up(const Inventory& inventory, pb::ContainerRecord& record, NodeStep& step);

/// Whether this is the answer for a listed device, and not a repeated or a late one.
bool awaits_clean_up(const pb::ContainerRecord& record, const pb::DeviceWork& done);

/// Takes the device off the list, and stores the record. If the work has failed, the device may
/// still have the job's data, so it gets a fault that only an admin clears, and this returns true.
[[nodiscard]] bool finish_clean_up(const pb::DeviceWork& done, pb::ContainerRecord& record,
                                   DeviceStates& states, NodeStep& step);

}  // namespace berth::core
