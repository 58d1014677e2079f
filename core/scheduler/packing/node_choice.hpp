#pragma once

// What every placement policy does alike.

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/scheduler/packing/placement.hpp"

namespace berth::core {

/// The node's own pick, if it admits the user, the demand accepts it, and it has room.
std::optional<Placement> place_on(const std::string& node, const Room& room, const Demand& demand);

/// Which nodes have free cards that hold a bitstream.
class BitstreamIndex {
 public:
  /// The node must not be in the index, and `room` must stay valid until it is removed.
  void add(const std::string& node, const Room& room);
  void remove(const std::string& node);

  /// The node where the fewest cards need programming, of those where some need none.
  [[nodiscard]] std::optional<Placement> place(const Demand& demand) const;

 private:
  [[nodiscard]] std::optional<Placement> place(const Demand& demand,
                                               const pb::DeviceRequest& request) const;

  /// By bitstream and node. A bitstream is there by its hash and by its name.
  std::map<std::pair<std::string, std::string>, const Room*> by_bitstream_;
  std::map<std::string, std::vector<std::string>> by_node_;
};

}  // namespace berth::core
