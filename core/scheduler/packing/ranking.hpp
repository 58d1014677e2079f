#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "core/scheduler/packing/node_states.hpp"
#include "core/scheduler/packing/placement.hpp"

namespace berth::core::packing {

/// Lower is better.
using Score = std::int32_t;
inline constexpr Score kNoFit = std::numeric_limits<Score>::max();

/// The groups of nodes in the order in which one shape of task likes them: by score, then by name.
/// It is a tournament tree over the slots, so only the groups that changed cost anything.
class Ranking {
 public:
  /// Catches up with the groups. `score` must give the same for a state at every call.
  void update(const NodeGroups& groups,
              const std::function<Score(const NodeGroups::Group&)>& score);

  struct Choice {
    Score score = kNoFit;
    NodeGroups::Slot slot = 0;
    const Room* room = nullptr;
    Placement placement;
  };

  /// The first node that takes the demand. The groups must not have changed since `update`.
  [[nodiscard]] std::optional<Choice> first(const NodeGroups& groups, const Demand& demand) const;

 private:
  void play(const NodeGroups& groups, std::size_t match);
  void search(const NodeGroups& groups, const Demand& demand, std::size_t match,
              Choice& best) const;

  std::vector<Score> scores_;              // By slot; the size is a power of two.
  std::vector<NodeGroups::Slot> winners_;  // Match m is between 2m and 2m+1; 1 is the final.
  NodeGroups::Time seen_ = 0;
};

}  // namespace berth::core::packing
