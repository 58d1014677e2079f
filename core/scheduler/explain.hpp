#pragma once

#include <cstdint>
#include <string>

#include "core/scheduler/placement.hpp"

namespace berth::core {

/// Gathers, node by node, why a demand that could fit has no room now, with the numbers.
class Shortage {
 public:
  explicit Shortage(Demand demand);

  /// `closed` says why the node takes no work, as in "is offline"; empty if it does.
  void add_node(const std::string& name, const Capacity& capacity, const std::string& closed);

  [[nodiscard]] std::string describe() const;

 private:
  /// Counts the cases of one obstacle and keeps the first as an example.
  struct Obstacle {
    int count = 0;
    std::string example;

    void add(std::string text);
  };

  Demand demand_;
  pb::Resources most_free_;  // For each resource, the most that any one node could give.
  int open_nodes_ = 0;
  Obstacle closed_nodes_;
  Obstacle unusable_devices_;
};

}  // namespace berth::core
