#pragma once

#include <cstdint>
#include <string>

#include "core/model/room.hpp"
#include "core/scheduler/jobs/claim.hpp"

namespace berth::core {

struct NodeEntry;

/// Gathers, node by node, why a claim that could fit has no room now, with the numbers.
class Shortage {
 public:
  explicit Shortage(const Claim& claim);

  void add_open_node(const std::string& name, const Room& room);
  void add_closed_node(const NodeEntry& node);

  /// Whether there is room for each member after all.
  [[nodiscard]] bool is_none() const;

  /// What the claim needs, and what the open nodes have of that.
  [[nodiscard]] std::string describe_room() const;
  /// The same, followed by the nodes and devices that are out of service.
  [[nodiscard]] std::string describe() const;

 private:
  /// Counts the cases of one obstacle and keeps the first as an example.
  struct Obstacle {
    int count = 0;
    std::string example;

    void add(std::string text);
  };

  /// For one member, by the value of `together`: the tasks that fit, and the values of `apart`.
  struct Fitting {
    std::map<std::string, std::uint32_t> tasks;
    std::set<std::pair<std::string, std::string>> places;

    [[nodiscard]] std::uint32_t most() const;
  };

  [[nodiscard]] bool suits(const Room& room) const;
  void add_devices(const std::string& name, const Room& room, const pb::DeviceRequest& wanted);
  [[nodiscard]] std::size_t places_apart() const;
  [[nodiscard]] std::string for_one_task() const;
  [[nodiscard]] std::string for_gang() const;

  Claim claim_;
  std::vector<Fitting> fitting_;
  // For the first member: the most that any one node could give, and the free whole devices.
  ResourceVector most_free_;
  ResourceVector all_free_;
  int open_nodes_ = 0;
  Obstacle closed_nodes_;
  Obstacle unusable_devices_;
};

}  // namespace berth::core
