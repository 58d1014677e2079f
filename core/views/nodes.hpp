#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/model/capacity.hpp"
#include "core/views/json.hpp"
#include "core/views/viewer.hpp"
#include "proto/wire.pb.h"

namespace berth::views {

core::Capacity capacity_of(const pb::NodeView& node);

/// Whether one of a node's assignments stands for a task that has ended, and whose devices are kept
/// while its peers run. Such a one has devices and no CPU.
bool is_kept(const pb::Assignment& assignment);

/// Counts the node's assignments, without those.
std::ptrdiff_t count_containers(const pb::NodeView& node);

/// "online", "starting", "draining", "drained", "closed" (by a fault of its own) or "offline".
std::string node_state(const pb::NodeView& node);

/// Whether it is online, and neither drained nor closed.
bool takes_work(const pb::NodeView& node);

/// The order for a device or, with an empty id, for the whole node. Null if there is none.
const pb::DrainOrder* drain_of(const pb::NodeView& node, const std::string& device);
/// The order for the device itself, or else that for the card which it is a part of.
const pb::DrainOrder* drain_of(const pb::NodeView& node, const pb::Device& device);

/// "driver", "watched", "warned" or "none".
std::string name_of(pb::MemoryLimit limit);

struct DeviceCount {
  std::int64_t total = 0;
  std::int64_t free = 0;
  bool stand_ins = false;
};

/// By kind.
std::map<std::string, DeviceCount> count_devices(const core::Capacity& capacity);

struct Owner {
  const pb::Assignment* assignment;
  std::int64_t share;

  [[nodiscard]] bool is_executor() const { return core::is_executor(assignment->container()); }
};

/// The executors, and then the containers, those in the executors among them.
std::vector<Owner> owners_of(const pb::NodeView& node, const pb::Device& device);

/// Those whose shares add up to what is held: an executor stands for the tasks in it.
std::vector<Owner> tenants_of(const pb::NodeView& node, const pb::Device& device);

Json node_json(const pb::NodeView& node);
Json nodes_json(const pb::NodeList& nodes);
Json devices_json(const pb::NodeView& node, const Viewer& viewer);
Json devices_json(const pb::NodeList& nodes, const Viewer& viewer);
Json topology_json(const pb::NodeView& node);

/// `node_json` with the node's devices, links, containers, usage and incidents.
Json node_details_json(const pb::NodeView& node, const Viewer& viewer);

/// Only what a map of the cluster draws.
Json map_json(const pb::NodeView& node, const Viewer& viewer);

}  // namespace berth::views
