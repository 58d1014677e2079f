#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "core/ids.hpp"
#include "core/scheduler/placement.hpp"

namespace berth::core {

struct GroupId {
  JobId job{};
  std::uint32_t group = 0;

  auto operator<=>(const GroupId&) const = default;
};

/// Equal for equal demands.
std::string key_of(const Demand& demand);

/// The groups that have tasks waiting for room, in one line for each distinct demand. When the
/// head of a line does not fit nothing behind it does, so a pass costs the number of distinct
/// demands plus the tasks placed, however many jobs wait.
class WaitQueue {
 public:
  enum class Outcome : std::uint8_t { no_room, placed_one, placed_last };
  using PlaceOne = std::function<Outcome(GroupId, const Demand&)>;

  void add(GroupId group, const Demand& demand);
  void remove(GroupId group, const Demand& demand);

  /// Places tasks, oldest job first, until none fits.
  void drain(const PlaceOne& place_one);

  /// The same for one line, when nothing has been freed since the last `drain`.
  void drain(const Demand& demand, const PlaceOne& place_one);

 private:
  struct Line {
    Demand demand;
    std::set<GroupId> groups;
  };
  using Lines = std::map<std::string, Line>;

  /// Returns whether the line may have more to place. An emptied line is erased.
  bool advance(Lines::iterator line, const PlaceOne& place_one);

  Lines lines_;
};

}  // namespace berth::core
