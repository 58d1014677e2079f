#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/capacity.hpp"

namespace berth::core {

/// What a task needs. Tasks with equal demands fit in the same places.
struct Demand {
  pb::Resources resources;
  std::uint32_t uid = 0;
  std::string user;
};

struct Placement {
  std::string node;
  std::vector<pb::DeviceShare> devices;
};

/// Chooses a node and exact devices for one task. It is told of every change, so that it can keep
/// whatever index it needs.
class PlacementPolicy {
 public:
  virtual ~PlacementPolicy() = default;

  /// The node takes work and has this capacity, which stays valid and unchanged until the next
  /// `offer` or `withdraw` for the node.
  virtual void offer(const std::string& node, const Capacity& capacity) = 0;
  virtual void withdraw(const std::string& node) = 0;

  /// Returns nothing only if the demand fits on no offered node.
  virtual std::optional<Placement> place(const Demand& demand) = 0;
};

/// Takes a node whose cards hold the FPGA image asked for, or else the one that has the least left
/// of the devices asked for, then the least CPU.
std::unique_ptr<PlacementPolicy> make_best_fit();

}  // namespace berth::core
