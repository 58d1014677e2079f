#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/model/capacity.hpp"

namespace berth::core {

/// What a task needs. Tasks with equal demands fit in the same places.
struct Demand {
  pb::Resources resources;
  std::uint32_t uid = 0;
  std::string user;
  /// Limits the nodes to those it returns true for. Empty: any node.
  std::function<bool(const std::string& node, const Room& room)> accepts;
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

  /// The node takes work and has this room, which stays valid and unchanged until the next
  /// `offer` or `withdraw` for the node.
  virtual void offer(const std::string& node, const Room& room) = 0;
  virtual void withdraw(const std::string& node) = 0;

  /// Called once when tasks of this shape arrive, for a policy that learns what to expect.
  virtual void observe(const pb::Resources& /*shape*/, std::uint32_t /*tasks*/) {}

  /// Returns nothing only if the demand fits on no offered node. It changes the result of no later
  /// call.
  virtual std::optional<Placement> place(const Demand& demand) = 0;
};

/// Takes a node whose cards hold the bitstream asked for, or else the one that has the least left
/// of the devices asked for, then the least CPU.
std::unique_ptr<PlacementPolicy> make_best_fit();

/// Takes a node whose cards hold the bitstream asked for, or else the node and card where the
/// tasks seen so far would lose the least; of equal ones, the first by name. See docs/packing.md.
std::unique_ptr<PlacementPolicy> make_packer();

}  // namespace berth::core
