#pragma once

// Finds where a claim would fit once some of those who hold room have left, and who those are.
// Reservations wait for them, and preemption stops them.

#include <limits>
#include <optional>

#include "core/model/room.hpp"
#include "core/scheduler/jobs/claim.hpp"

namespace berth::core {

inline constexpr std::int64_t kNoKnownEnd = std::numeric_limits<std::int64_t>::max();

/// Containers on one node that leave together, or an executor.
struct Tenant {
  ContainerId id;  ///< The parts of a gang leave together, and have one id, with attempt 0.
  std::vector<const pb::Assignment*> held;
  std::int64_t ends_by = kNoKnownEnd;
  std::int64_t weight = 1;  ///< What its leaving costs: the containers that end with it.
  Amounts draws;  ///< Unless empty, it may leave only while one of these has some allowance left.
};

struct Site {
  std::string node;
  Room room;
  std::vector<Tenant> tenants;  ///< Those that may leave; of equal ones, the first does.
};

struct Clearance {
  Plan plan;
  std::vector<ContainerId> leaving;  ///< The containers and executors on the sites.
};

enum class Goal : std::uint8_t { soonest, fewest };

/// Of equally good sites the first is taken. For one task the weight is the least possible, unless
/// a node has too many tenants to try all their sets; a gang is fitted greedily, node by node.
std::optional<Clearance> clear_room(const Claim& claim, std::vector<Site> sites,
                                    Goal goal = Goal::soonest, const Amounts& allowance = {});

}  // namespace berth::core
