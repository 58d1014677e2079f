#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/node/node_state.hpp"

namespace berth::core {

/// Decides which cards the plugins have to let go of, so that an admin can reset or repartition
/// them. A divided card counts as drained if it is named itself, or if all of its parts are.
///
/// Invariant: a card is let go only while no container may open it or a part of it, and only once
/// its plugin has found its numbers in this boot, which have to stay denied to every job.
class DrainedCards {
 public:
  explicit DrainedCards(NodeState& state) : state_(state) {}

  /// The cards with their parts, as they were when the set last changed.
  [[nodiscard]] const std::vector<pb::KnownDevice>& let_go() const { return let_go_; }
  [[nodiscard]] bool is_let_go(const std::string& device) const;

  /// Call it after a change of the drains, the devices or their holders. It tells the plugins if
  /// the set has changed.
  void update();

 private:
  [[nodiscard]] std::set<std::string> idle_drained_cards() const;

  NodeState& state_;
  std::vector<pb::KnownDevice> let_go_;
};

}  // namespace berth::core
