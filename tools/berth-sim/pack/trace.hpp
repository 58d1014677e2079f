#pragma once

// Lists of nodes and tasks, with the columns of Alibaba's cluster-trace-gpu-v2023.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"

namespace berth::sim {

struct TraceNode {
  std::int64_t cpu_milli = 0;
  std::int64_t memory_mib = 0;
  std::int64_t gpus = 0;
  std::string model;
};

struct TraceTask {
  std::int64_t cpu_milli = 0;
  std::int64_t memory_mib = 0;
  std::int64_t gpus = 0;
  std::int64_t gpu_milli = 0;       ///< Of each GPU.
  std::vector<std::string> models;  ///< Sorted. Empty: any.

  [[nodiscard]] std::int64_t demand_milli() const { return gpus * gpu_milli; }
};

/// An error names the line, if one is at fault.
Expected<std::vector<TraceNode>> parse_nodes(std::string_view csv);
Expected<std::vector<TraceTask>> parse_tasks(std::string_view csv);

}  // namespace berth::sim
