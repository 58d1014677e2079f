#pragma once

#include <map>
#include <string>

#include "core/scheduler/nodes/node_table.hpp"
#include "core/scheduler/packing/placement.hpp"

namespace berth::core {

/// Answers "what if" on copies of the nodes' rooms, so that the nodes themselves never change. The
/// placement policy sees the copies for as long as the overlay lives.
class Overlay {
 public:
  Overlay(const NodeTable& nodes, PlacementPolicy& policy) : nodes_(nodes), policy_(policy) {}
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;

  ~Overlay() {
    for (const auto& [name, room] : copies_) policy_.offer(name, nodes_.at(name).capacity);
  }

  [[nodiscard]] const Room& room_of(const NodeEntry& node) const {
    const auto copy = copies_.find(node.name());
    return copy == copies_.end() ? node.capacity : copy->second;
  }

  void take(const std::string& node, const pb::Assignment& assignment) {
    change(node, &Room::take, assignment);
  }
  void give(const std::string& node, const pb::Assignment& assignment) {
    change(node, &Room::give, assignment);
  }

 private:
  void change(const std::string& name, void (Room::*how)(const pb::Assignment&),
              const pb::Assignment& assignment) {
    const NodeEntry& node = nodes_.at(name);
    if (!node.takes_work()) return;
    Room& room = copies_.try_emplace(name, node.capacity).first->second;
    (room.*how)(assignment);
    policy_.offer(name, room);
  }

  const NodeTable& nodes_;
  PlacementPolicy& policy_;
  std::map<std::string, Room> copies_;
};

}  // namespace berth::core
