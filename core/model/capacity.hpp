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
  using Containers = std::map<ContainerId, pb::Assignment>;
  using Executors = std::map<ExecutorId, pb::Assignment>;

  [[nodiscard]] const Room& room() const { return *this; }

  [[nodiscard]] const Containers& containers() const { return containers_; }
  [[nodiscard]] const Executors& executors() const { return executors_; }
  /// The holder's assignment, or null.
  [[nodiscard]] const pb::Assignment* find(HolderId id) const;

  /// These record facts, so they never refuse. A holder that is added twice counts once.
  void add_container(const pb::Assignment& assignment);
  void add_executor(const pb::Assignment& assignment);
  void remove(ContainerId id);
  void remove(ExecutorId id);

  /// Those that draw on the node itself: the executors, and the containers outside them.
  [[nodiscard]] std::vector<const pb::Assignment*> occupants() const;
  [[nodiscard]] const pb::Assignment* find_occupant(HolderId id) const;

  [[nodiscard]] std::vector<const pb::Assignment*> tasks_in(ExecutorId executor) const;
  [[nodiscard]] Room room_in(ExecutorId executor) const;

  /// Why `assignment` cannot be added, if it cannot.
  [[nodiscard]] Expected<> check(const pb::Assignment& assignment) const;

 private:
  [[nodiscard]] bool is_occupant(const pb::Assignment& assignment) const {
    const auto executor = executor_of(assignment);
    return !executor || !executors_.contains(*executor);
  }

  Containers containers_;
  Executors executors_;
};

}  // namespace berth::core
