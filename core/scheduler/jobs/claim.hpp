#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/amounts.hpp"
#include "core/model/constraint.hpp"
#include "core/model/ids.hpp"
#include "core/model/resource_vector.hpp"
#include "core/model/room.hpp"

namespace berth::core {

/// A part of a job that waits for room: a group, the gang that it leads, or a set of executors.
struct ClaimantId {
  JobId job{};
  Claimant claimant;

  auto operator<=>(const ClaimantId&) const = default;
};

/// Whose share of the cluster something counts against.
struct Account {
  std::string queue;
  std::string user;

  auto operator<=>(const Account&) const = default;
};

/// What has to be placed at once: one task, one executor, or a gang of either.
struct Claim {
  struct Member {
    Claimant claimant;  ///< In a gang of tasks, this is the member's own group.
    std::uint32_t count = 1;
    pb::Resources resources;
    Constraint constraint;
    bool in_image = false;
  };

  std::vector<Member> members;  ///< The largest first.
  ResourceVector total;
  pb::User user;
  Account account;
  Duration longest{0};   ///< By when it has surely ended after its start. 0: unknown.
  std::string together;  ///< The attribute in which the nodes of its tasks must agree, if any.
  std::string apart;     ///< The attribute in which they must all differ, if any.
  /// These two say where the group's running tasks are.
  std::string together_value;
  std::set<std::string> apart_values_taken;
  std::set<std::string> excluded_nodes;  ///< The names of nodes that it is not to be placed on.

  [[nodiscard]] std::uint32_t size() const;

  /// Whether it needs more than one device or task, which smaller ones rarely leave free together.
  [[nodiscard]] bool is_large() const;

  /// Whether where it may go depends on where the group's other tasks are.
  [[nodiscard]] bool depends_on_siblings() const { return !together.empty() || !apart.empty(); }

  /// Whether the member may run on the node, were there room.
  [[nodiscard]] bool allows(const Member& member, const pb::NodeStatus& node) const;

  /// Whether any one member fits in the room.
  [[nodiscard]] bool has_member_sized_for(const Room& room) const;

  /// Whether any one member fits in the room and may run on its node.
  [[nodiscard]] bool has_member_for(const Room& room) const;

  /// Equal for claims whose members ask for the same.
  [[nodiscard]] std::string shape() const;

  /// Equal for claims that fit in the same places at the same times.
  [[nodiscard]] std::string key() const;
};

/// "2 gpu, 1 cpu", or for a gang "4 tasks of 2 gpu, 1 cpu at once".
std::string describe(const Claim& claim);

/// A slot for each task of a claim. It has a claimant, but no id yet.
using Plan = std::vector<pb::Slot>;

pb::Slot slot_for(const Claim::Member& member, std::string node,
                  std::vector<pb::DeviceShare> devices);

}  // namespace berth::core
