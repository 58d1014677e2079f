#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/model/ids.hpp"
#include "core/model/room.hpp"

namespace berth::core {

/// "drained by NAME: REASON"
std::string describe(const pb::DrainOrder& drain);

/// Why the node does not run this user's jobs, if it does not.
Expected<> admits_user(const pb::NodeStatus& node, std::uint32_t uid, const std::string& name = {});

/// What one node has and who holds it. The scheduler picks from it and the node checks the pick
/// against its own, so both count the same way. Only the scheduler's knows of executors: a
/// container draws on its executor where that is known, and otherwise on the node.
class Capacity : public Room {
 public:
  using Holders = std::map<ContainerId, pb::Assignment>;

  [[nodiscard]] const Room& room() const { return *this; }

  /// The containers.
  [[nodiscard]] const Holders& held() const { return held_; }
  [[nodiscard]] const Holders& executors() const { return executors_; }

  /// Records a fact about a container or an executor, so it never refuses. Holding one twice
  /// counts it once.
  void hold(const pb::Assignment& assignment);
  void release(ContainerId id);

  /// Those that draw on the node itself: the executors, and the containers outside them.
  [[nodiscard]] std::vector<const pb::Assignment*> occupants() const;
  [[nodiscard]] const pb::Assignment* find_occupant(ContainerId id) const;

  [[nodiscard]] std::vector<const pb::Assignment*> tasks_in(ContainerId executor) const;
  [[nodiscard]] Room room_in(ContainerId executor) const;

  /// Why `assignment` cannot be added, if it cannot.
  [[nodiscard]] Expected<> check(const pb::Assignment& assignment) const;

 private:
  [[nodiscard]] bool is_occupant(const pb::Assignment& assignment) const {
    return !assignment.has_executor() || !executors_.contains(id_of(assignment.executor()));
  }

  Holders held_;
  Holders executors_;
};

}  // namespace berth::core
