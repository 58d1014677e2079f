#pragma once

// Nodes as the packer sees them: only what is free, with equal nodes in one group.

#include <compare>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/model/capacity.hpp"

namespace berth::core::packing {

using TypeId = std::uint32_t;

/// By TypeId.
using TypeSet = std::vector<bool>;

/// Equal for requests that the same devices suit.
std::string requirements_of(const pb::DeviceRequest& request);

/// Numbers the sorts of device that `suits` can tell apart.
class DeviceTypes {
 public:
  TypeId type_of(const pb::Device& device);

  [[nodiscard]] std::size_t size() const { return samples_.size(); }
  [[nodiscard]] const std::string& kind(TypeId type) const { return samples_[type].kind(); }

  TypeSet suited_to(const pb::DeviceRequest& request);

 private:
  struct ByTraits {
    bool operator()(const pb::Device& one, const pb::Device& other) const;
  };

  std::map<pb::Device, TypeId, ByTraits> ids_;
  std::vector<pb::Device> samples_;
  std::map<std::string, TypeSet> by_requirements_;  // Matching a model is slow.
};

/// `count` devices of one type, each with the same share free.
struct Cards {
  TypeId type = 0;
  std::int32_t free = 0;
  std::int64_t count = 0;

  auto operator<=>(const Cards&) const = default;
};

struct NodeState {
  std::int64_t cpu = 0;
  std::int64_t memory = 0;
  std::vector<Cards> cards;  ///< Those of a type are adjacent.

  auto operator<=>(const NodeState&) const = default;
};

NodeState state_of(const Room& room, DeviceTypes& types);

/// The offered nodes, grouped by state. A group keeps its slot for as long as it has nodes.
class NodeGroups {
 public:
  using Slot = std::uint32_t;

  /// Counts changes.
  using Time = std::uint64_t;

  struct Group {
    NodeState state;
    std::map<std::string, const Room*> nodes;  ///< Empty: the slot is unused.
    double value = 0;                          ///< Of the state, by the present valuation.
    Time filled = 0;                           ///< When the slot got this state.
    Time changed = 0;                          ///< When it last got another first node.

    [[nodiscard]] const std::string& first() const { return nodes.begin()->first; }
  };

  /// The node must not be in a group.
  void add(const std::string& node, const Room& room, NodeState state, double value);
  void remove(const std::string& node);
  void revalue(const std::function<double(const NodeState&)>& value);

  [[nodiscard]] const std::vector<Group>& slots() const { return slots_; }
  [[nodiscard]] const std::map<NodeState, Slot>& by_state() const { return slot_of_state_; }
  [[nodiscard]] std::size_t node_count() const { return slot_of_node_.size(); }

  /// A hash of the nodes and their free CPU and memory, whatever the order in which they came.
  [[nodiscard]] std::uint64_t fingerprint() const { return fingerprint_; }
  [[nodiscard]] Time now() const { return now_; }

  /// Every slot, the one that changed last first.
  [[nodiscard]] const std::list<Slot>& by_change() const { return by_change_; }

 private:
  Slot unused_slot();
  void touch(Slot slot);

  std::vector<Group> slots_;
  std::vector<Slot> unused_;
  std::map<NodeState, Slot> slot_of_state_;
  std::unordered_map<std::string, Slot> slot_of_node_;
  std::list<Slot> by_change_;
  std::vector<std::list<Slot>::iterator> place_by_change_;
  Time now_ = 0;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace berth::core::packing
