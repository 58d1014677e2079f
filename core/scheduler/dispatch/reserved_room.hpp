#pragma once

#include <vector>

#include "core/scheduler/dispatch/cluster_view.hpp"

namespace berth::core {

// Who may use room that is reserved for another job.

using Serials = std::vector<std::uint64_t>;

/// Whether the group with this rank may take the room over, which ends the reservation. Room that
/// was preempted always goes to the job that it was preempted for.
bool outranks(const ClusterView& view, const Claim& claim, const Rank& rank,
              const Reservation& reservation);
Serials outranked_by(const ClusterView& view, const Claim& claim, const Rank& rank);

/// The reservations whose room the class's first group may use: one of its own, those that it
/// outranks, and those that it may backfill or borrow from.
Serials open_to(const ClusterView& view, const PendingClass& pending);

/// A quick test that spares most classes the work of `open_to`. If it is false, none is open.
bool may_use_reservations(const ClusterView& view, const PendingClass& pending);

/// Whether a task of the class would fit on the node with the room that is open to it.
bool may_fit_in_reserved(const ClusterView& view, const PendingClass& pending,
                         const NodeEntry& node);

}  // namespace berth::core
