#pragma once

// What an admin's repairs do to a stopped node's store.

#include <functional>

#include "base/failure.hpp"
#include "core/inspection/inspection.hpp"

namespace berth::core {

struct NodeFacts {
  std::vector<pb::Record> records;  ///< As many as could be read.
  bool damaged = false;
  std::vector<Evidence> evidence;
  KernelView kernel;
  /// Whether the kernel keeps the container from opening the device at this path.
  std::function<bool(ContainerId, const std::string&)> is_denied;
};

struct NodeRepair {
  std::vector<pb::Record> records;  ///< The whole of the new store.
  std::vector<std::string> steps;   ///< For the admin to agree to.
};

/// Keeps what is readable, and enters every container as the node's own recovery would. One whose
/// devices are unknown is cleared of those that the kernel denies it.
NodeRepair plan_rebuild(const NodeFacts& facts);

/// Takes a withheld device from containers that cannot be killed, and clears those that only might
/// hold it. Fails while a container that is not being killed can open it.
Expected<NodeRepair> plan_release(const NodeFacts& facts, const std::string& device_id);

}  // namespace berth::core
