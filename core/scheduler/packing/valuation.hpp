#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/scheduler/packing/node_states.hpp"
#include "core/scheduler/packing/task_mix.hpp"

namespace berth::core::packing {

/// What free room is worth, in devices, to the tasks likely to come. It is a snapshot of the
/// mix and of the cluster's supply. docs/packing.md explains the terms.
class Valuation {
 public:
  /// Every group of nodes in the cluster.
  using Supply = std::vector<const NodeGroups::Group*>;

  Valuation() = default;
  Valuation(const TaskMix& mix, DeviceTypes& types, const Supply& groups);

  /// Learns the types that are new since the snapshot. No value that it gave before changes.
  void add_types(const TaskMix& mix, DeviceTypes& types);

  [[nodiscard]] double value(const NodeState& state) const;

 private:
  /// A card's free share is valued in this many steps.
  static constexpr std::size_t kSteps = 200;

  using Entries = std::vector<const TaskMix::Entry*>;
  using BySteps = std::array<double, kSteps + 1>;

  /// How much CPU, or memory, tasks ask for along with devices.
  class DemandPerDevice {
   public:
    DemandPerDevice() = default;
    DemandPerDevice(const Entries& entries, double TaskMix::Entry::*asked);

    /// How many of the devices are expected to stay idle when only this much is left.
    [[nodiscard]] double stranded(double devices, double left) const;

    /// The fraction of tasks that ask for no more.
    [[nodiscard]] double fitting(double left) const;

   private:
    double per_device_ = 0;
    double variance_ = 0;  // For each device, in devices squared.
    std::vector<std::pair<double, double>> fitting_;
  };

  /// Tasks that take several devices of one node.
  struct Block {
    std::int64_t devices = 0;
    double cpu = 0;
    double memory = 0;
    double price = 0;  ///< For each device.

    /// How many of the whole devices such tasks could take.
    [[nodiscard]] double usable(const NodeState& state, std::int64_t whole) const;
  };

  struct TypeValue {
    BySteps card{};
    DemandPerDevice cpu;
    DemandPerDevice memory;
    double price = 0;  ///< What tasks that cannot use every model add to a device's worth.
    std::vector<Block> blocks;
  };

  /// A node's cards of one type.
  struct Stock {
    TypeId type = 0;
    double fill = 0;  ///< The devices that tasks are expected to fill, given the CPU and memory.
    std::int64_t whole = 0;
  };

  /// Tasks that the same devices suit and that take the same number of them.
  struct Claim;

  static std::size_t steps_of(std::int64_t share);
  static BySteps card_values(const Entries& entries, const BySteps& crowding);
  static BySteps crowding_of(const std::string& kind, const DeviceTypes& types,
                             const Supply& groups);

  void add_types(const TaskMix& mix, DeviceTypes& types, const Supply& groups);
  void add_prices(const TaskMix& mix, DeviceTypes& types, const Supply& groups);
  void add_price(const Claim& claim, double price);

  /// Takes the cards of the first type off the front.
  Stock take_stock(std::span<const Cards>& cards) const;

  std::vector<TypeValue> by_type_;
};

}  // namespace berth::core::packing
