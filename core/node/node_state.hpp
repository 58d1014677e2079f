#pragma once

#include "core/model/capacity.hpp"
#include "core/model/disk.hpp"
#include "core/node/container_table.hpp"
#include "core/node/gang_devices.hpp"
#include "core/node/inventory.hpp"
#include "core/node/memory_limits.hpp"
#include "core/node/node_self.hpp"
#include "core/node/node_settings.hpp"
#include "core/node/scheduler_link.hpp"
#include "core/node/service_faults.hpp"

namespace berth::core {

/// What a node knows, which the classes of `NodeParts` share.
struct NodeState {
  /// Whether launches have to wait, since the node does not know yet what it has or if it is well.
  [[nodiscard]] bool is_starting() const { return inventory.discovering() || awaits_health_check; }

  /// Has those look again that wait for this container's devices.
  void wake_peers_of(const Container& container) {
    for (const Container* peer : waiting_peers(container, containers)) woken.push_back(peer->id());
  }

  NodeSettings settings;
  NodeSelf self;
  Inventory inventory;
  ServiceFaults faults;
  MemoryLimits limits;
  CpuAllotter cpus;
  Disk disk = Disk::ok;
  bool awaits_health_check = false;  ///< None has ended since the node started.
  Capacity capacity;
  ContainerTable containers;
  SchedulerLink link;
  std::vector<ContainerId> woken;  ///< They wait for a peer, which the current event has moved on.
  NodeStep step;                   ///< What the current event has produced so far.
};

}  // namespace berth::core
