#pragma once

// A container's peers are the other tasks of its gang on its node whose devices it may open, as
// NCCL needs. They are fixed when the gang is placed, and are a part of its assignment.

#include <string>
#include <vector>

#include "proto/model.pb.h"

namespace berth::core {

/// The task as its peers list it.
pb::Assignment as_peer(const pb::Assignment& task);

/// Makes the tasks peers of one another. They are all on one node. Of those that share a device,
/// a task lists only the first, so its list is never longer than the node's devices.
void make_peers(const std::vector<pb::Assignment*>& tasks);

/// The container's own devices, and then its peers'. Each is there once.
std::vector<const pb::DeviceShare*> openable_devices(const pb::Assignment& assignment);

/// The ids of those that are not its own.
std::vector<std::string> peer_devices(const pb::Assignment& assignment);

/// Whether the container may open the device although it has no share of it.
bool is_peer_device(const pb::Assignment& assignment, const std::string& device);

bool may_open(const pb::Assignment& assignment, const std::string& device);

/// Takes the device from the container and from its peers. Returns whether any of them had it.
bool take_device(pb::Assignment& assignment, const std::string& device);

}  // namespace berth::core
