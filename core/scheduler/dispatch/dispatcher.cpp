#include "core/scheduler/dispatch/dispatcher.hpp"

#include <algorithm>

namespace berth::core {

void Dispatcher::run_pass() {
  const bool tries_all = agenda_.tries_all || agenda_.preempts_for_all;
  if (agenda_.tries_all) start_reserved();
  agenda_.tries_all = false;

  const std::vector<PendingClass*> fresh = queue_.take_fresh();
  const std::vector<PendingClass*> classes = tries_all ? queue_.all_classes() : fresh;
  const auto has_one_priority = [](const auto& queue) { return queue.second.size() == 1; };
  Pass pass{FreedNodes(view_),
            tries_all && std::ranges::all_of(view_.jobs.priorities(), has_one_priority)};
  for (PendingClass* pending : classes) pass.order.add(*pending);
  pass.freed.add(std::exchange(agenda_.nodes_with_room, {}));
  if (!serve_in_order(pass)) {
    for (const NodeEntry* node : pass.freed.all()) agenda_.nodes_with_room.insert(node->name());
    return;
  }

  const bool preempts_for_all = std::exchange(agenda_.preempts_for_all, false);
  if (view_.settings().preemption.enabled) preemptor_.preempt(preempts_for_all ? classes : fresh);
  reserver_.reserve_for_first();
}

/// Starts the reservations whose room is free, and ends those that a change to a node has spoilt.
void Dispatcher::start_reserved() {
  std::set<std::uint64_t> serials;
  for (const auto& name : agenda_.nodes_with_room) {
    if (const NodeEntry* node = view_.nodes.find(name))
      serials.insert(node->reservations.begin(), node->reservations.end());
  }
  for (const auto serial : serials) {
    if (!view_.reservations().contains(serial)) continue;
    const Reservation& reservation = view_.reservations().at(serial);
    const Claim& claim = queue_.class_of(reservation.owner())->claim;
    const auto comes_first = [&](const auto& entry) {
      return would_take_over(entry.second, reservation);
    };
    if (is_spoilt(reservation, claim)) {
      backlog_.revoke(serial);
    } else if (is_free(reservation) && !limits_.limit_on(claim, &reservation) &&
               std::ranges::none_of(queue_.classes(), comes_first)) {
      const auto& slots = reservation.record().slots();
      start(reservation.owner(), {Plan(slots.begin(), slots.end()), {serial}});
    }
  }
}

bool Dispatcher::is_spoilt(const Reservation& reservation, const Claim& claim) const {
  return std::ranges::any_of(reservation.record().slots(), [&](const pb::Slot& slot) {
    const NodeEntry& node = view_.nodes.at(slot.node());
    if (!agenda_.nodes_with_room.contains(node.name()) || !node.has_reported()) return false;
    const auto member =
        std::ranges::find(claim.members, claimant_of(slot), &Claim::Member::claimant);
    return !node.takes_work() || member == claim.members.end() ||
           !claim.allows(*member, node.capacity.status()) ||
           !reservation.is_possible_on(node.name(), node.capacity);
  });
}

bool Dispatcher::is_free(const Reservation& reservation) const {
  return std::ranges::all_of(reservation.nodes(), [&](const std::string& name) {
    const NodeEntry& node = view_.nodes.at(name);
    return node.takes_work() && reservation.is_free_on(name, node.capacity.room());
  });
}

/// Whether the class outranks the reservation, and could start now only by using its room.
bool Dispatcher::would_take_over(const PendingClass& pending,
                                 const Reservation& reservation) const {
  if (pending.entries.empty() || pending.is_reserved() ||
      !outranks(view_, pending.claim, pending.rank(), reservation) ||
      view_.shares.exceeded(pending.claim) || limits_.first_ahead_of(pending.claim, pending.rank()))
    return false;
  const auto found = placer_.find_room(pending);
  return found && !found->ignored.empty() && reservation.overlaps(found->plan);
}

/// Returns false if the pass has to begin again, because a reservation has ended. That frees room,
/// which the best rank gets first, and may change the ranks.
bool Dispatcher::serve_in_order(Pass& pass) {
  while (PendingClass* pending = pass.order.next()) {
    const bool had_reservation = pending->is_reserved();
    const std::uint64_t ended_before = allocator_.reservations_ended();
    if ((!pending->blocked || pass.freed.may_hold(*pending)) && serve(*pending, pass)) {
      pass.order.add(*pending);
    } else {
      pass.skipped.push_back(pending);
    }
    // The flag is set again only if this turn has freed room, by ending a reservation.
    if (!agenda_.tries_all) continue;

    // In a busy cluster every fourth job starts elsewhere before its own reservation is free. That
    // improves nobody's rank, so it is enough to offer the room to the classes that were skipped.
    const bool ended_only_its_own =
        had_reservation && allocator_.reservations_ended() == ended_before + 1;
    if (!ended_only_its_own || !pass.skipped_is_complete || !freed_room_is_unclaimed())
      return false;
    agenda_.tries_all = false;
    pass.freed.add(std::exchange(agenda_.nodes_with_room, {}));
    for (PendingClass* skipped : std::exchange(pass.skipped, {})) pass.order.add(*skipped);
  }
  return true;
}

/// Whether neither an executor nor another reservation has to be seen to before the room is used.
bool Dispatcher::freed_room_is_unclaimed() const {
  const auto is_reserved = [&](const std::string& name) {
    return !view_.nodes.at(name).reservations.empty();
  };
  return agenda_.executors.empty() && std::ranges::none_of(agenda_.nodes_with_room, is_reserved);
}

/// Tries the class's first group. Returns whether the class deserves another turn.
bool Dispatcher::serve(PendingClass& pending, const Pass& pass) {
  const Rank rank = pending.rank();
  const bool is_reserved = pending.is_reserved();
  const bool was_blocked = std::exchange(pending.blocked, false);
  if (limits_.limit_on(pending.claim, is_reserved ? allocator_.reservation_of(rank.id) : nullptr))
    return false;
  const auto found = placer_.find_room(pending);
  pending.blocked = !found;
  if (!found || (!is_reserved && limits_.first_ahead_of(pending.claim, rank))) return false;
  // The class's next group, too, can fit only where room was freed.
  pending.blocked = was_blocked;

  // Room that it has a right to, by a reservation or by backfilling, delays no better rank. Free
  // room and borrowed room may, so the classes that it passes get the chance to reserve that first.
  const auto lends = [&](std::uint64_t serial) {
    return view_.reservations().at(serial).lends_to(pending.claim, view_.now.wall_ms);
  };
  const bool may_delay_others =
      !is_reserved && (found->ignored.empty() || std::ranges::any_of(found->ignored, lends));
  const bool lost_the_room =
      may_delay_others &&
      (pass.skipped_is_complete
           ? reserver_.reserve_for_passed(pending, found->plan, pass.skipped)
           : reserver_.reserve_for_passed(pending, found->plan, queue_.all_classes()));
  if (!lost_the_room) start(rank.id, *found);
  return true;
}

void Dispatcher::start(ClaimantId id, const FoundRoom& found) {
  const PendingClass& pending = *queue_.class_of(id);
  const Rank rank = pending.rank_of({-view_.jobs.at(id.job).priority(), id});
  Serials borrowed;
  Serials taken_over;
  const Reservation* own = allocator_.reservation_of(id);
  for (const auto serial : found.ignored) {
    const Reservation& reservation = view_.reservations().at(serial);
    if (reservation.owner() == id) {
      own = &reservation;
    } else if (reservation.overlaps(found.plan)) {
      (outranks(view_, pending.claim, rank, reservation) ? taken_over : borrowed).push_back(serial);
    }
  }
  editor_.edit(id.job, [&](Job& job) {
    if (own != nullptr) allocator_.unreserve(own->record().serial());
    const std::vector<HolderId> started = attempts_.start(job, found.plan);
    for (const auto serial : borrowed) allocator_.lend(serial, found.plan, started);
    for (const auto serial : taken_over) backlog_.revoke(serial);
  });
}

}  // namespace berth::core
