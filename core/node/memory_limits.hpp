#pragma once

#include <map>
#include <string>

#include "core/node/inventory.hpp"
#include "core/node/share_memory.hpp"

namespace berth::core {

/// Says for each device what keeps a task with a share of it to that share of its memory. That
/// follows from what the device's plugin can do, from the node's settings, and from how the latest
/// attempts have gone. Nothing here is stored.
class MemoryLimits {
 public:
  /// A driver takes limits only for the cgroups of version 2, which `isolation` may name.
  MemoryLimits(LimitPolicy policy, const std::string& isolation)
      : policy_(policy), has_unified_cgroups_(isolation == "cgroup-v2") {}

  [[nodiscard]] bool enforces() const { return policy_ == LimitPolicy::enforce; }

  /// Whether shares of the device are limited or warned of in any way.
  [[nodiscard]] bool covers(const pb::KnownDevice& device) const;

  /// Whether the device's driver is to be asked first. That stays so after a refusal.
  [[nodiscard]] bool asks_driver(const pb::KnownDevice& device) const;

  /// These two take an empty text once all is well, and return whether that changes the status.
  bool note_refusal(const std::string& device, const std::string& error);
  bool note_doubt(const std::string& device, const std::string& doubt);

  /// Enters the way that is in force into each device, and warns of those that cannot be watched.
  void show(const Inventory& inventory, pb::NodeStatus& status) const;

 private:
  void show(const pb::KnownDevice& known, pb::Device& device) const;

  LimitPolicy policy_;
  bool has_unified_cgroups_;
  std::map<std::string, std::string> refusals_;  // By device, as are the doubts.
  std::map<std::string, std::string> doubts_;
};

}  // namespace berth::core
