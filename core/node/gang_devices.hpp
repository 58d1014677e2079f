#pragma once

// What a node does because a container may open its peers' devices. No device is prepared or
// cleaned up while a container runs that may open it as a peer's.

#include <vector>

#include "core/node/container_table.hpp"

namespace berth::core {

/// Leaves the clean-up of each device that another task of the gang may still open to that task.
/// So the last one to end cleans up, and the scheduler frees no device before that one's result.
void hand_over_clean_up(Container& ended, ContainerTable& containers, NodeStep& step);

/// Whether a task of its gang, which ended before this one came, is cleaning up a device that both
/// may open. It is not admitted meanwhile.
bool awaits_peers_clean_up(const Container& container, ContainerTable& containers);

/// Whether a peer is here whose devices have yet to be made ready. It does not start meanwhile.
bool awaits_peers_preparation(const Container& container, ContainerTable& containers);

/// The containers that may have been waiting for this one in either of those ways.
std::vector<Container*> waiting_peers(const Container& container, ContainerTable& containers);

}  // namespace berth::core
