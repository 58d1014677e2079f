#include "core/scheduler/dispatch/reservation.hpp"

#include <algorithm>

#include "core/model/users.hpp"

namespace berth::core {
namespace {

/// A time limit beyond this says as little as none.
constexpr Duration kFarAhead = std::chrono::days(7);
/// Devices stay idle for at least this long while a blocker with no known end may be about to end.
constexpr Duration kLeastPatience = std::chrono::minutes(10);

/// A sum of assignments, device by device.
class Balance {
 public:
  void add(const pb::Assignment& assignment, std::int64_t sign) {
    others_.add_without_devices(assignment, sign);
    for (const auto& device : assignment.devices()) shares_.add(device.id(), sign * device.share());
  }

  [[nodiscard]] pb::Assignment positive_part() const {
    pb::Assignment part = positive_part_of(others_);
    for (const auto& [id, share] : shares_) {
      if (share < 0) continue;
      auto& device = *part.add_devices();
      device.set_id(id);
      device.set_share(share);
    }
    return part;
  }

 private:
  ResourceVector shares_;  // By the devices' ids.
  ResourceVector others_;
};

}  // namespace

Reservation::Reservation(pb::Reservation record, Account account, Priority priority)
    : record_(std::move(record)), account_(std::move(account)), priority_(priority) {
  for (const auto& slot : record_.slots()) {
    if (!is_on(slot.node())) nodes_.push_back(slot.node());
    parts_[slot.node()].slots.push_back(slot.assignment());
    total_ += ResourceVector::of(slot.assignment());
  }
  for (const auto& blocker : record_.blockers()) blockers_.insert(holder_id_of(blocker));
  for (const auto& borrower : record_.borrowers()) borrowers_.insert(holder_id_of(borrower));
}

bool Reservation::overlaps(const Plan& plan) const {
  return std::ranges::any_of(plan, [this](const pb::Slot& slot) { return is_on(slot.node()); });
}

bool Reservation::is_backfilled_by(const Claim& claim, std::int64_t now_wall_ms) const {
  return !record_.preempting() && claim.longest != Duration(0) &&
         now_wall_ms + claim.longest.count() <= horizon();
}

/// In milliseconds from now. Its own user must not idle a node with a tiny job and a long limit.
std::int64_t Reservation::farthest_known_end(const std::string& user) const {
  return (user == account_.user ? kLeastPatience : kFarAhead).count();
}

bool Reservation::is_out_of_patience(std::int64_t now_wall_ms) const {
  const auto is_now = [&](const Period& period) {
    return period.from <= now_wall_ms && now_wall_ms < period.until;
  };
  return std::ranges::any_of(
      parts_, [&](const auto& entry) { return std::ranges::any_of(entry.second.overdue, is_now); });
}

bool Reservation::has_run_out_of_patience(std::int64_t now_wall_ms) {
  return !std::exchange(was_out_of_patience_, is_out_of_patience(now_wall_ms)) &&
         was_out_of_patience_;
}

bool Reservation::lends_to(const Claim& claim, std::int64_t now_wall_ms) const {
  if (record_.preempting() || claim.account.user == account_.user) return false;
  const bool ends_soon = claim.longest != Duration(0) && claim.longest <= kFarAhead;
  // A user whose jobs are all that it waits for cannot at once prolong that wait with more of them.
  const auto lets_it_in = [&](const auto& entry) {
    const auto& [user, end] = entry;
    return end > now_wall_ms + farthest_known_end(user) && user != claim.account.user;
  };
  return is_out_of_patience(now_wall_ms) || std::ranges::any_of(parts_, [&](const auto& entry) {
           const Part& part = entry.second;
           return std::ranges::any_of(part.ends_by_user, lets_it_in) ||
                  (ends_soon &&
                   (part.open_ended || part.horizon > now_wall_ms + kFarAhead.count()));
         });
}

bool Reservation::is_stalled_by_owner(std::int64_t now_wall_ms) const {
  return !record_.preempting() && std::ranges::any_of(parts_, [&](const auto& entry) {
    const auto own = entry.second.ends_by_user.find(account_.user);
    return own != entry.second.ends_by_user.end() &&
           own->second > now_wall_ms + farthest_known_end(account_.user);
  });
}

void Reservation::add_borrower(HolderId id) {
  borrowers_.insert(id);
  record_.clear_blockers();
  record_.clear_borrowers();
  for (const HolderId blocker : blockers_) *record_.add_blockers() = to_ref(blocker);
  for (const HolderId borrower : borrowers_) *record_.add_borrowers() = to_ref(borrower);
}

void Reservation::set_aside(const std::string& node, Capacity& capacity, const Ledger& ledger,
                            Uncounted& uncounted) {
  Part& part = parts_.at(node);
  for (const HolderId id : std::exchange(part.blockers, {})) {
    if (capacity.find_occupant(id) != nullptr) continue;
    blockers_.erase(id);
    borrowers_.erase(id);
  }
  Balance balance;
  for (const auto& slot : part.slots) balance.add(slot, 1);
  part.horizon = 0;
  part.open_ended = false;
  part.ends_by_user.clear();
  part.overdue.clear();
  std::vector<pb::Assignment*> borrowed;
  for (const auto* occupant : capacity.occupants()) {
    const HolderId id = holder_id_of(*occupant);
    if (!waits_for(id)) continue;
    part.blockers.push_back(id);
    const auto [since, end] = ledger.stay_of(id);
    const std::int64_t came = std::max(since, record_.made_at());
    const Period overdue{came + std::max(kLeastPatience.count(), came - record_.made_at()),
                         end - kFarAhead.count()};
    if (overdue.from < overdue.until) part.overdue.push_back(overdue);
    part.open_ended = part.open_ended || end == kNoKnownEnd;
    if (end != kNoKnownEnd) part.horizon = std::max(part.horizon, end);
    if (borrowers_.contains(id)) {
      borrowed.push_back(&uncounted.try_emplace(id, *occupant).first->second);
      continue;
    }
    balance.add(*occupant, -1);
    std::int64_t& latest = part.ends_by_user[label_of(occupant->user())];
    latest = std::max(latest, end);
  }
  for (pb::Assignment* held : borrowed) {
    Balance rest;
    rest.add(*held, 1);
    rest.add(balance.positive_part(), -1);
    balance.add(std::exchange(*held, rest.positive_part()), -1);
  }
  capacity.give(std::exchange(part.set_aside, balance.positive_part()));
  capacity.take(part.set_aside);
}

bool Reservation::is_free_on(const std::string& node, Room room) const {
  const Part& part = parts_.at(node);
  room.give(part.set_aside);
  for (const auto& slot : part.slots) {
    if (!room.has_free(slot)) return false;
    room.take(slot);
  }
  return true;
}

bool Reservation::is_possible_on(const std::string& node, const Capacity& capacity) const {
  Room room = capacity.room();
  for (const HolderId id : parts_.at(node).blockers) {
    if (const auto* blocker = capacity.find_occupant(id)) room.give(*blocker);
  }
  return is_free_on(node, std::move(room));
}

std::int64_t Reservation::horizon() const {
  std::int64_t latest = 0;
  for (const auto& [node, part] : parts_) latest = std::max(latest, part.horizon);
  return latest;
}

std::int64_t Reservation::expected_at() const {
  return std::ranges::any_of(parts_, [](const auto& entry) { return entry.second.open_ended; })
             ? 0
             : horizon();
}

}  // namespace berth::core
