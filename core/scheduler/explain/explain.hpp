#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/failure.hpp"
#include "core/model/room.hpp"
#include "core/scheduler/jobs/claim.hpp"

namespace berth::core {

/// Gathers, node by node, why a claim that could fit has no room now, with the numbers.
class Shortage {
 public:
  explicit Shortage(const Claim& claim);

  /// `closed` says why the node takes no work, as in "is offline"; empty if it does.
  void add_node(const std::string& name, const Room& room, const std::string& closed);

  /// Whether there is room for each member after all.
  [[nodiscard]] bool is_none() const;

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

  void add_devices(const std::string& name, const Room& room, const pb::DeviceRequest& wanted);
  [[nodiscard]] std::size_t places_apart() const;
  [[nodiscard]] std::string for_one_task() const;
  [[nodiscard]] std::string for_gang() const;

  Claim claim_;
  std::vector<Fitting> fitting_;
  // For the first member: the most that any one node could give, and the free whole devices.
  Amounts most_free_;
  Amounts all_free_;
  int open_nodes_ = 0;
  Obstacle closed_nodes_;
  Obstacle unusable_devices_;
};

/// Fails, with the numbers, if the nodes could not hold the claim even if they were empty and well.
Expected<> could_ever_hold(Claim claim, std::span<const Room* const> nodes);

}  // namespace berth::core
