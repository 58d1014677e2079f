#pragma once

// Finds where a claim would fit once some of those who hold room have left, and who those are.
// Reservations wait for them, and preemption stops them.

#include <optional>

#include "core/model/room.hpp"
#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/queues/ledger.hpp"

namespace berth::core {

/// A container, an executor, or the members of a gang on one node, which leave together.
struct Occupant {
  std::vector<const pb::Assignment*> held;
  std::optional<ClaimantId> gang;  ///< If it is set, the gang's members on other nodes leave too.
  std::int64_t ends_by = kNoKnownEnd;
  std::int64_t weight = 1;  ///< What its leaving costs: the containers that end with it.
  /// What its leaving takes from the search's allowance. Unless this is empty, it may leave only
  /// while some allowance is left for one of these.
  ResourceVector draws;
};

/// A node on which a claim might fit.
struct CandidateNode {
  std::string node;
  Room room;
  std::vector<Occupant> occupants;  ///< Those that may leave; of equal ones, the first does.
};

/// Where a claim fits, and who has to leave first.
struct Vacancy {
  Plan plan;
  std::vector<HolderId> leaving;
};

/// Whether the room is to be free as early as possible, or the fewest containers are to leave.
enum class Goal : std::uint8_t { soonest, fewest };

/// Of equally good candidates the first is taken. For one task the weight is the least possible,
/// unless a node has too many occupants to try all their sets; a gang is fitted greedily, node by
/// node.
std::optional<Vacancy> find_vacancy(const Claim& claim, std::vector<CandidateNode> candidates,
                                    Goal goal = Goal::soonest,
                                    const ResourceVector& allowance = {});

}  // namespace berth::core
