#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/node/cpu_allotter.hpp"
#include "core/node/share_memory.hpp"

namespace berth::core {

/// What does not change while a node manager runs.
struct NodeSettings {
  std::string name;
  std::string instance;
  std::string boot_id;
  pb::NodeStatus machine;  ///< The fixed parts of its status.
  std::vector<std::string> plugins;
  std::int64_t started_at = 0;
  CpuTopology cpus;  ///< By default nothing is pinned.
  LimitPolicy gpu_memory_limits = LimitPolicy::enforce;
  bool has_prolog = false;
  bool has_epilog = false;
  std::optional<Duration> health_check_interval;  ///< It is unset if there is no health check.
};

}  // namespace berth::core
