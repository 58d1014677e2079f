#pragma once

// Fills an empty cluster with a trace's tasks, by the protocol in docs/packing.md.

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/failure.hpp"
#include "tools/berth-sim/pack/trace.hpp"

namespace berth::sim {

/// The first is the daemon's.
inline constexpr std::array<std::string_view, 5> kPackPolicies{"packer", "least-left", "best-fit",
                                                               "random", "fgd"};
inline constexpr std::size_t kFinalPercent = 130;

struct Replay {
  std::int64_t gpus = 0;
  std::size_t arrived = 0;
  std::size_t placed = 0;

  /// The percentage of the GPUs that is allocated, by the percentage that has been asked for.
  std::array<double, kFinalPercent + 1> allocated{};
};

/// Gives the same result for the same arguments.
Expected<Replay> replay(std::span<const TraceNode> nodes, std::span<const TraceTask> tasks,
                        std::string_view policy, std::uint64_t seed);

}  // namespace berth::sim
