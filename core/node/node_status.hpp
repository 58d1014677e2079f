#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/model/disk.hpp"
#include "core/node/inventory.hpp"
#include "core/node/service_faults.hpp"

namespace berth::core {

inline constexpr std::string_view kDiskFullWarning =
    "the disk is full: nothing starts here until there is room; 'berth fetch ID --remove' frees "
    "what an ended job's files take";

/// All that a node's status is made from.
struct StatusSources {
  const pb::NodeStatus& machine;  ///< The parts that do not change while the node runs.
  const pb::NodeSelfRecord& self;
  const Inventory& inventory;
  const ServiceFaults& faults;
  Disk disk = Disk::ok;
  /// The devices that running containers keep from new work, each with the reason.
  std::map<std::string, std::string> withheld;
};

/// What the node offers to the scheduler. It has no telemetry, so it changes only with something
/// that a placement could depend on or that an admin should know.
pb::NodeStatus status_of(const StatusSources& sources);

}  // namespace berth::core
