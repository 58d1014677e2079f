#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/scheduler/dispatch/cluster_view.hpp"

namespace berth::core {

/// The nodes that have gained room since the last pass. A class that fitted nowhere then can only
/// fit on one of these now. A node with no room for a shape is not asked again for that shape,
/// unless it is added again.
class FreedNodes {
 public:
  explicit FreedNodes(const ClusterView& view) : view_(view) {}

  void add(const std::set<std::string>& names);
  [[nodiscard]] const std::vector<const NodeEntry*>& all() const { return nodes_; }

  /// Whether a task of the class has room on one of them, free or reserved and open to it.
  bool may_hold(const PendingClass& pending);

 private:
  struct Remaining {
    std::vector<const NodeEntry*> free;
    std::vector<const NodeEntry*> reserved;  // These have room only if a reservation gives way.
  };

  const ClusterView& view_;
  std::vector<const NodeEntry*> nodes_;
  std::unordered_map<const std::string*, Remaining> by_shape_;
};

}  // namespace berth::core
