#pragma once

// What an admin's repairs do to a stopped node's store.

#include <functional>

#include "base/failure.hpp"
#include "core/inspection/inspection.hpp"

namespace berth::core {

struct NodeFacts {
  std::vector<pb::Record> records;  ///< Those of the store that could be read.
  bool damaged = false;
  std::vector<Evidence> evidence;
  KernelView kernel;
  /// Whether the kernel keeps the container from opening the device at this path.
  std::function<bool(ContainerId, const std::string&)> is_denied;
};

struct NodeRepair {
  std::vector<pb::Record> records;  ///< The whole of the new store.
  std::vector<std::string> steps;   ///< What it does, in words for the admin to agree to.
};

/// Keeps the readable records, and adds every container as the node's own recovery would. For a
/// container whose devices are unknown, it notes those that the kernel denies it, so that they need
/// not be withheld.
NodeRepair plan_rebuild(const NodeFacts& facts);

/// Plans `--release`, which puts a withheld device back into service. It takes the device from
/// owners that cannot be killed, and notes that the containers which the kernel denies it do not
/// hold it. It fails while any other container that withholds the device can open it.
Expected<NodeRepair> plan_release(const NodeFacts& facts, const std::string& device_id);

}  // namespace berth::core
