#pragma once

// The policies of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), written from their
// descriptions. They check the replay against the published figures, and give something to compare
// with on other traces. They know only the nodes of a trace: one kind and model of device each.

#include <memory>
#include <span>

#include "core/scheduler/packing/placement.hpp"

namespace berth::sim {

/// The node with the least CPU and GPU left, then the fullest card.
std::unique_ptr<core::PlacementPolicy> make_published_best_fit();

/// Any node and card that fit.
std::unique_ptr<core::PlacementPolicy> make_random_fit(std::uint64_t seed);

/// Fragmentation gradient descent, which is told all the tasks beforehand.
std::unique_ptr<core::PlacementPolicy> make_fgd(std::span<const pb::Resources> tasks);

}  // namespace berth::sim
