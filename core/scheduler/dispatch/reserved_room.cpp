#include "core/scheduler/dispatch/reserved_room.hpp"

#include <algorithm>

namespace berth::core {
namespace {

bool may_backfill_or_borrow(const ClusterView& view, const Claim& claim,
                            const Reservation& reservation) {
  return reservation.is_backfilled_by(claim, view.now.wall_ms) ||
         reservation.lends_to(claim, view.now.wall_ms);
}

/// Whether the claim may use the room of a reservation that is not its own.
bool is_open_to(const ClusterView& view, const Claim& claim, const Rank& rank,
                const Reservation& reservation) {
  return may_backfill_or_borrow(view, claim, reservation) ||
         outranks(view, claim, rank, reservation);
}

}  // namespace

bool outranks(const ClusterView& view, const Claim& claim, const Rank& rank,
              const Reservation& reservation) {
  if (reservation.record().preempting()) return false;
  if (reservation.account().queue == claim.account.queue)
    return rank.priority().beats(reservation.priority(), reservation.account() == claim.account);
  return view.shares.is_guaranteed(claim.account.queue, claim.total) &&
         !view.shares.is_guaranteed(reservation.account().queue, reservation.total());
}

Serials outranked_by(const ClusterView& view, const Claim& claim, const Rank& rank) {
  Serials serials;
  for (const auto& [serial, reservation] : view.reservations()) {
    if (outranks(view, claim, rank, reservation)) serials.push_back(serial);
  }
  return serials;
}

Serials open_to(const ClusterView& view, const PendingClass& pending) {
  const Rank rank = pending.rank();
  Serials serials;
  if (const Reservation* own = view.allocator.reservation_of(rank.id))
    serials.push_back(own->record().serial());
  for (const auto& [serial, reservation] : view.reservations()) {
    if (reservation.owner() != rank.id && is_open_to(view, pending.claim, rank, reservation))
      serials.push_back(serial);
  }
  return serials;
}

bool may_use_reservations(const ClusterView& view, const PendingClass& pending) {
  const Claim& claim = pending.claim;
  const auto lends = [&](const auto& entry) {
    return may_backfill_or_borrow(view, claim, entry.second);
  };
  return claim.longest != Duration(0) || pending.is_reserved() ||
         pending.could_take_over(pending.rank().priority()) ||
         view.shares.is_guaranteed(claim.account.queue, claim.total) ||
         std::ranges::any_of(view.reservations(), lends);
}

bool may_fit_in_reserved(const ClusterView& view, const PendingClass& pending,
                         const NodeEntry& node) {
  if (node.reservations.empty()) return false;
  const Rank rank = pending.rank();
  Serials open;
  for (const auto serial : node.reservations) {
    const Reservation& reservation = view.reservations().at(serial);
    if (reservation.owner() == rank.id || is_open_to(view, pending.claim, rank, reservation))
      open.push_back(serial);
  }
  return !open.empty() && pending.claim.has_member_for(view.room_ignoring(node, open));
}

}  // namespace berth::core
