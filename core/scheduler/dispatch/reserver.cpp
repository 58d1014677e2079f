#include "core/scheduler/dispatch/reserver.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/feasibility.hpp"

namespace berth::core {
namespace {

/// How the reservations that do not preempt are divided among users.
class UserCounts {
 public:
  UserCounts() = default;

  explicit UserCounts(const Reservations& reservations) {
    for (const auto& [serial, reservation] : reservations) {
      if (reservation.record().preempting()) continue;
      if (const std::size_t count = ++counts_[reservation.account().user]; count >= most_) {
        most_ = count;
        spare_ = serial;
      }
    }
  }

  /// The newest reservation of a user who has the most.
  [[nodiscard]] std::uint64_t spare() const { return spare_; }

  /// Whether it is fairer if the user gets one in place of that.
  [[nodiscard]] bool is_owed_one(const std::string& user) const {
    const auto found = counts_.find(user);
    return (found == counts_.end() ? 0 : found->second) + 1 < most_;
  }

 private:
  std::map<std::string_view, std::size_t> counts_;
  std::size_t most_ = 0;
  std::uint64_t spare_ = 0;
};

/// Whether the slot takes something that the claim lacks on that node.
bool competes(const Claim& claim, const Capacity& node, const pb::Slot& slot) {
  const ResourceVector taken = ResourceVector::of(slot.assignment());
  Room room = node.room();
  room.take(slot.assignment());
  return std::ranges::any_of(claim.members, [&](const Claim::Member& member) {
    if (!node.emptied().fits(member.resources) || !claim.allows(member, node.status()))
      return false;
    // A gang could use all that its members ask for, wherever it is.
    const auto is_taken = [&](const std::string& resource) { return taken.contains(resource); };
    const auto wants = [&](const pb::DeviceRequest& request) { return is_taken(request.kind()); };
    return std::ranges::any_of(room.lacks(member.resources), is_taken) ||
           (claim.size() > 1 && (member.resources.devices().empty() ||
                                 std::ranges::any_of(member.resources.devices(), wants)));
  });
}

/// Whether the reservation's job would outrank one that was made for another user's claim.
bool would_take_back(const Shares& shares, const Reservation& reservation, const Claim& claim,
                     const Rank& rank) {
  const std::string& queue = reservation.account().queue;
  if (queue == claim.account.queue) return reservation.priority().beats(rank.priority(), false);
  return shares.is_guaranteed(queue, reservation.total()) &&
         !shares.is_guaranteed(claim.account.queue, claim.total);
}

}  // namespace

/// A search that has failed cannot succeed until a node has changed or a reservation has ended.
std::uint64_t Reserver::version() const {
  return allocator_.nodes_version() + allocator_.reservations_ended();
}

bool Reserver::has_all_reservations() const {
  const auto ordinary = std::ranges::count_if(
      view_.reservations(), [](const auto& entry) { return !entry.second.record().preempting(); });
  return std::cmp_greater_equal(ordinary, view_.settings().max_reservations);
}

bool Reserver::reserve_for_passed(const PendingClass& starting, const Plan& plan,
                                  const std::vector<PendingClass*>& others) {
  // With no reservation left to make, only a class that could take one over, or whose user is owed
  // one, need be looked at.
  const bool has_all = has_all_reservations();
  const UserCounts counts = has_all ? UserCounts(view_.reservations()) : UserCounts();
  std::int32_t lowest_priority = INT32_MAX;
  bool any_borrows = false;
  for (const auto& [serial, reservation] : view_.reservations()) {
    lowest_priority = std::min(lowest_priority, reservation.priority().shared);
    any_borrows = any_borrows ||
                  !view_.shares.is_guaranteed(reservation.account().queue, reservation.total());
  }
  const auto could_get_one = [&](const PendingClass& other, const Priority& priority) {
    return !has_all || priority.shared > lowest_priority || other.could_take_over(priority) ||
           counts.is_owed_one(other.claim.account.user) ||
           (any_borrows &&
            view_.shares.is_guaranteed(other.claim.account.queue, other.claim.total));
  };

  const Rank rank = starting.rank();
  std::vector<std::pair<Rank, PendingClass*>> passed;
  for (PendingClass* other : others) {
    if (!other->blocked || other->unreservable_in == version()) continue;
    if (const auto ahead = other->first_unreserved();
        ahead && *ahead < rank && could_get_one(*other, ahead->priority()))
      passed.emplace_back(*ahead, other);
  }
  std::ranges::sort(passed);
  return std::ranges::any_of(passed, [&](const auto& entry) {
    PendingClass& other = *entry.second;
    const auto contested = std::ranges::find_if(plan, [&](const pb::Slot& slot) {
      return competes(other.claim, view_.nodes.at(slot.node()).capacity, slot);
    });
    return contested != plan.end() &&
           try_to_reserve(other, entry.first,
                          other.claim.is_large() ? nullptr : &view_.nodes.at(contested->node()));
  });
}

void Reserver::reserve_for_first() {
  if (!view_.reservations().empty()) return;
  PendingClass* first = nullptr;
  for (auto& [key, pending] : queue_.classes()) {
    if (!pending.blocked || pending.entries.empty() || pending.unreservable_in == version())
      continue;
    if ((first == nullptr || pending.rank() < first->rank()) &&
        !view_.shares.exceeded(pending.claim) && could_ever_start(view_, pending))
      first = &pending;
  }
  if (first != nullptr && first->claim.is_large()) try_to_reserve(*first, first->rank(), nullptr);
}

/// The reservation that the user with the most gives up for the claim.
std::optional<std::uint64_t> Reserver::spare_for(const Claim& claim, const Rank& rank) const {
  const UserCounts counts(view_.reservations());
  if (!counts.is_owed_one(claim.account.user) ||
      taken_from_others_ >= view_.settings().max_reservations ||
      would_take_back(view_.shares, view_.reservations().at(counts.spare()), claim, rank))
    return std::nullopt;
  return counts.spare();
}

/// The reservations that wait for their own user's job with no known end. They give way to a user
/// who has no reservation, since that user's large job could otherwise wait for ever.
Serials Reserver::stalled_for(const PendingClass& pending) const {
  const auto rank = pending.first_unreserved();
  if (!rank || taken_from_others_ >= view_.settings().max_reservations) return {};
  Serials serials;
  for (const auto& [serial, reservation] : view_.reservations()) {
    if (reservation.account().user == pending.claim.account.user) return {};
    if (reservation.is_stalled_by_owner(view_.now.wall_ms) &&
        !would_take_back(view_.shares, reservation, pending.claim, *rank))
      serials.push_back(serial);
  }
  return serials;
}

/// Looks on all nodes, unless `only` names one.
bool Reserver::try_to_reserve(PendingClass& pending, const Rank& rank, const NodeEntry* only) {
  const Claim& claim = pending.claim;
  Serials ignored = outranked_by(view_, claim, rank);
  std::optional<std::uint64_t> replaced;
  const bool takes_spare = has_all_reservations() && ignored.empty();
  if (has_all_reservations()) replaced = takes_spare ? spare_for(claim, rank) : ignored.back();
  if ((takes_spare && !replaced) || view_.shares.exceeded(claim) ||
      limits_.first_ahead_of(claim, rank))
    return false;

  const auto find = [&](const NodeSearch::MakeCandidate& make) {
    return only != nullptr ? find_vacancy(claim, {make(*only)})
                           : search_.find(claim, make, Goal::soonest);
  };
  auto vacancy = find([&](const NodeEntry& node) { return candidate_for(view_, node, ignored); });
  const Serials stalled = vacancy ? Serials() : stalled_for(pending);
  if (!stalled.empty()) {
    std::ranges::copy(stalled, std::back_inserter(ignored));
    // It does not wait for its own user, or it could be made to give way in turn.
    vacancy = find([&](const NodeEntry& node) {
      CandidateNode candidate = candidate_for(view_, node, ignored);
      std::erase_if(candidate.occupants, [&](const Occupant& occupant) {
        return same_user(occupant.held.front()->user(), claim.user);
      });
      return candidate;
    });
  }
  if (!vacancy) {
    if (only == nullptr) pending.unreservable_in = version();
    return false;
  }
  const std::size_t before = view_.reservations().size();
  reserve(rank.id, *vacancy, ignored, false);
  if (replaced && view_.reservations().size() > before) backlog_.revoke(*replaced);
  if (takes_spare || !stalled.empty()) ++taken_from_others_;
  return true;
}

void Reserver::reserve(ClaimantId id, const Vacancy& vacancy,
                       std::span<const std::uint64_t> ignored, bool preempting) {
  for (const auto serial : ignored) {
    const auto other = view_.reservations().find(serial);
    if (other != view_.reservations().end() &&
        (other->second.owner() == id || other->second.overlaps(vacancy.plan)))
      backlog_.revoke(serial);
  }
  pb::Reservation record;
  record.set_job(number(id.job));
  set_claimant(record, id.claimant);
  record.set_preempting(preempting);
  record.set_made_at(view_.now.wall_ms);
  record.mutable_slots()->Add(vacancy.plan.begin(), vacancy.plan.end());
  for (const HolderId blocker : vacancy.leaving) *record.add_blockers() = to_ref(blocker);
  backlog_.reserve(std::move(record));
  // With nobody to wait for, no later event would start it.
  if (vacancy.leaving.empty()) txn_.note_room_on(vacancy.plan.front().node());
}

/// A reservation outlasts the restart of a node manager, but does not wait for a silent node.
void Reserver::on_tick() {
  taken_from_others_ = 0;
  for (const auto& node : allocator_.nodes_newly_lent()) txn_.note_room_on(node);
  // Who outranks a reservation, and whether a limit lets it start, change with the queues' use on
  // any node.
  const bool depends_on_use = view_.settings().queues.size() > 1 || view_.shares.has_limits();
  Serials silent;
  for (const auto& [serial, reservation] : view_.reservations()) {
    for (const auto& node : reservation.nodes()) {
      if (sessions_.is_silent(node)) silent.push_back(serial);
      if (depends_on_use) txn_.note_room_on(node);
    }
  }
  for (const auto serial : silent) {
    if (view_.reservations().contains(serial)) backlog_.revoke(serial);
  }
}

}  // namespace berth::core
