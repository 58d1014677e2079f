// A job gets a reservation when a worse-ranked one is about to take room that it could use, or when
// it is large and the first in the whole queue. Reserving for any other would take room from jobs
// with a better right to it.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

/// A search for room to clear first tries this many nodes that could hold a part of the claim, and
/// one more for each task. So its cost does not grow with the cluster.
constexpr std::size_t kNodesSearched = 128;
/// Where tasks end by the thousand each second, most reservations are overtaken at once by room
/// elsewhere. So searches for them narrow to this many nodes once a tick's allowance is spent.
constexpr std::size_t kFewNodesSearched = 4;
constexpr std::size_t kNodesSearchedInATick = 1024;

/// Whether the slot takes something that the claim lacks on that node.
bool competes(const Claim& claim, const Capacity& node, const pb::Slot& slot) {
  const Amounts taken = amounts_of(slot.assignment());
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

const Reservation* Scheduler::reservation_of(GroupId id) const {
  const auto found =
      std::ranges::find(reservations_, id, [](const auto& entry) { return entry.second.owner(); });
  return found == reservations_.end() ? nullptr : &found->second;
}

/// Room that was preempted goes to the job that it was preempted for.
bool Scheduler::outranks(const Line& line, const Rank& rank, const Reservation& reservation) const {
  if (reservation.record().preempting()) return false;
  if (reservation.account().queue == line.claim.account.queue)
    return rank.priority().beats(reservation.priority(),
                                 reservation.account() == line.claim.account);
  return shares_.is_guaranteed(line.claim.account.queue, line.claim.total) &&
         !shares_.is_guaranteed(reservation.account().queue, reservation.total());
}

std::vector<std::uint64_t> Scheduler::outranked_by(const Line& line, const Rank& rank) const {
  std::vector<std::uint64_t> serials;
  for (const auto& [serial, reservation] : reservations_) {
    if (outranks(line, rank, reservation)) serials.push_back(serial);
  }
  return serials;
}

bool Scheduler::may_borrow(const Line& line, const Reservation& reservation) const {
  return reservation.is_backfilled_by(line.claim, now_.wall_ms) ||
         reservation.lends_to(line.claim, now_.wall_ms);
}

/// The reservations whose room the line's first may use: one of its own, those that it outranks,
/// and those that it may borrow from.
std::vector<std::uint64_t> Scheduler::open_to(const Line& line) const {
  const Rank rank = line.rank();
  std::vector<std::uint64_t> serials;
  if (const Reservation* own = reservation_of(rank.id)) serials.push_back(own->record().serial());
  for (const auto& [serial, reservation] : reservations_) {
    if (reservation.owner() != rank.id &&
        (outranks(line, rank, reservation) || may_borrow(line, reservation)))
      serials.push_back(serial);
  }
  return serials;
}

/// A quick bound on `open_to` and `outranks`: if it is false, none is open.
bool Scheduler::may_use_reservations(const Line& line) const {
  return line.claim.longest != Duration(0) || line.is_reserved() ||
         line.could_take_over(line.rank().priority()) ||
         shares_.is_guaranteed(line.claim.account.queue, line.claim.total) ||
         std::ranges::any_of(reservations_,
                             [&](const auto& entry) { return may_borrow(line, entry.second); });
}

bool Scheduler::may_fit_in_reserved(const Line& line, const Node& node) const {
  // This spares most lines a look at the reservations of other nodes.
  const auto may_be_open = [&](std::uint64_t serial) {
    const Reservation& reservation = reservations_.at(serial);
    return may_borrow(line, reservation) || reservation.owner() == line.rank().id ||
           outranks(line, line.rank(), reservation);
  };
  if (std::ranges::none_of(node.reservations, may_be_open)) return false;
  Room room = node.capacity.room();
  for (const auto serial : open_to(line)) {
    if (node.reservations.contains(serial))
      room.give(reservations_.at(serial).set_aside_on(node.record.name()));
  }
  return line.claim.has_member_for(room);
}

std::int64_t Scheduler::ends_by(ContainerId id) const {
  return ledger_.deadline_of(id).value_or(kNoKnownEnd);
}

/// Tenants that another reservation waits for are spoken for.
Site Scheduler::site_on(const Node& node, std::span<const std::uint64_t> ignored) const {
  Site site{node.record.name(), node.capacity.room()};
  std::vector<const Reservation*> others;
  for (const auto serial : node.reservations) {
    if (std::ranges::count(ignored, serial) > 0) {
      site.room.give(reservations_.at(serial).set_aside_on(site.node));
    } else {
      others.push_back(&reservations_.at(serial));
    }
  }
  for (const auto* held : node.capacity.tenants()) {
    const ContainerId id = id_of(*held);
    if (std::ranges::any_of(others, [&](const Reservation* other) { return other->waits_for(id); }))
      continue;
    site.tenants.push_back({id, {held}, ends_by(id)});
  }
  return site;
}

std::optional<Clearance> Scheduler::search(const Claim& claim, const MakeSite& make_site, Goal goal,
                                           const Amounts& allowance) {
  const bool hurried = goal == Goal::soonest && nodes_.size() > kNodesSearched &&
                       nodes_searched_ >= kNodesSearchedInATick;
  const std::size_t enough = (hurried ? kFewNodesSearched : kNodesSearched) + claim.size();
  nodes_searched_ += enough;
  std::vector<Site> sites;
  auto next = nodes_.lower_bound(search_from_);
  for (std::size_t visited = 0; visited < nodes_.size(); ++visited, ++next) {
    if (next == nodes_.end()) next = nodes_.begin();
    const Node& node = next->second;
    if (!why_closed(node).empty() || !claim.has_member_for(node.capacity.emptied())) continue;
    sites.push_back(make_site(node));
    if (sites.size() != enough) continue;
    search_from_ = next->first;
    if (auto clearance = clear_room(claim, sites, goal, allowance)) return clearance;
  }
  return clear_room(claim, std::move(sites), goal, allowance);
}

bool Scheduler::has_all_reservations() const {
  const auto ordinary = std::ranges::count_if(
      reservations_, [](const auto& entry) { return !entry.second.record().preempting(); });
  return std::cmp_greater_equal(ordinary, shares_.settings().max_reservations);
}

Scheduler::Allotment Scheduler::allotment() const {
  Allotment result;
  for (const auto& [serial, reservation] : reservations_) {
    if (reservation.record().preempting()) continue;
    if (const std::size_t count = ++result.counts[reservation.account().user];
        count >= result.most) {
      result.most = count;
      result.spare = serial;
    }
  }
  return result;
}

/// `others` include all the lines that rank before this one. Returns whether it made a reservation,
/// after which the plan may no longer fit.
bool Scheduler::reserve_for_passed(const Line& line, const Plan& plan,
                                   const std::vector<Line*>& others) {
  const Rank rank = line.rank();
  // With no reservation left to make, only a line that could take one over, or whose user is owed
  // one, need be looked at.
  const bool full = has_all_reservations();
  const Allotment allotted = full ? allotment() : Allotment();
  std::int32_t lowest_priority = INT32_MAX;
  bool any_borrows = false;
  for (const auto& [serial, reservation] : reservations_) {
    lowest_priority = std::min(lowest_priority, reservation.priority().shared);
    any_borrows =
        any_borrows || !shares_.is_guaranteed(reservation.account().queue, reservation.total());
  }
  std::vector<std::pair<Rank, Line*>> passed;
  for (Line* other : others) {
    const auto ahead = other->blocked && other->unreservable_in != reservations_version_
                           ? other->first_unreserved()
                           : std::nullopt;
    if (!ahead || !(*ahead < rank)) continue;
    if (!full || ahead->priority().shared > lowest_priority ||
        other->could_take_over(ahead->priority()) ||
        allotted.is_owed_one(other->claim.account.user) ||
        (any_borrows && shares_.is_guaranteed(other->claim.account.queue, other->claim.total)))
      passed.emplace_back(*ahead, other);
  }
  std::ranges::sort(passed);
  for (const auto& [ahead, other] : passed) {
    const auto contested = std::ranges::find_if(plan, [&](const pb::Slot& slot) {
      return competes(other->claim, nodes_.at(slot.node()).capacity, slot);
    });
    if (contested != plan.end() &&
        reserve(*other, ahead, other->claim.is_large() ? nullptr : &nodes_.at(contested->node())))
      return true;
  }
  return false;
}

void Scheduler::reserve_for_first() {
  if (!reservations_.empty()) return;
  Line* first = nullptr;
  for (auto& [key, line] : queue_.lines()) {
    if (!line.blocked || line.entries.empty() || line.unreservable_in == reservations_version_)
      continue;
    if ((first == nullptr || line.rank() < first->rank()) && !shares_.exceeded(line.claim) &&
        never_of(line).empty())
      first = &line;
  }
  if (first != nullptr && first->claim.is_large()) reserve(*first, first->rank(), nullptr);
}

/// The reservation that the user with the most gives up for the line. The number that are given up
/// in a tick is bounded, so that no trade among several users goes on for ever.
std::optional<std::uint64_t> Scheduler::spare_for(const Line& line, const Rank& rank) const {
  const Allotment allotted = allotment();
  if (!allotted.is_owed_one(line.claim.account.user) ||
      spares_taken_ >= shares_.settings().max_reservations ||
      would_take_back(shares_, reservations_.at(allotted.spare), line.claim, rank))
    return std::nullopt;
  return allotted.spare;
}

/// Those that their own users hold up. They give way to a user who has none, whose job their
/// borrowers would otherwise pass for as long as that lasts.
std::vector<std::uint64_t> Scheduler::stalled_for(const Line& line) const {
  std::vector<std::uint64_t> serials;
  const auto rank = line.first_unreserved();
  if (!rank || spares_taken_ >= shares_.settings().max_reservations) return {};
  for (const auto& [serial, reservation] : reservations_) {
    if (reservation.account().user == line.claim.account.user) return {};
    if (reservation.is_stalled_by_owner(now_.wall_ms) &&
        !would_take_back(shares_, reservation, line.claim, *rank))
      serials.push_back(serial);
  }
  return serials;
}

bool Scheduler::reserve(Line& line, const Rank& rank, const Node* only) {
  std::vector<std::uint64_t> ignored = outranked_by(line, rank);
  std::optional<std::uint64_t> replaced;
  const bool takes_spare = has_all_reservations() && ignored.empty();
  if (has_all_reservations()) replaced = takes_spare ? spare_for(line, rank) : ignored.back();
  if ((takes_spare && !replaced) || shares_.exceeded(line.claim) || precedence_over(line, rank))
    return false;
  const auto clear = [&](const MakeSite& make_site) {
    return only != nullptr ? clear_room(line.claim, {make_site(*only)})
                           : search(line.claim, make_site, Goal::soonest);
  };
  auto clearance = clear([&](const Node& node) { return site_on(node, ignored); });
  const auto stalled = clearance ? std::vector<std::uint64_t>() : stalled_for(line);
  if (!stalled.empty()) {
    std::ranges::copy(stalled, std::back_inserter(ignored));
    // It does not wait for its own user, or it could be made to give way in turn.
    clearance = clear([&](const Node& node) {
      Site site = site_on(node, ignored);
      std::erase_if(site.tenants, [&](const Tenant& tenant) {
        return same_user(tenant.held.front()->user(), line.claim.user);
      });
      return site;
    });
  }
  if (!clearance) {
    if (only == nullptr) line.unreservable_in = reservations_version_;
    return false;
  }
  const std::size_t before = reservations_.size();
  add_reservation(rank.id, *clearance, ignored, false);
  if (replaced && reservations_.size() > before) revoke(*replaced);
  spares_taken_ += takes_spare || !stalled.empty() ? 1 : 0;
  return true;
}

/// Of the reservations that the clearance ignored, those on its nodes go.
void Scheduler::add_reservation(GroupId id, const Clearance& clearance,
                                std::span<const std::uint64_t> ignored, bool preempting) {
  pb::Reservation record;
  record.set_job(number(id.job));
  record.set_group(id.group);
  record.set_serial(last_reservation_ + 1);
  record.set_preempting(preempting);
  record.set_made_at(now_.wall_ms);
  record.mutable_slots()->Add(clearance.plan.begin(), clearance.plan.end());
  for (const ContainerId blocker : clearance.leaving) *record.add_blockers() = to_ref(blocker);
  for (const auto serial : ignored) {
    const auto other = reservations_.find(serial);
    const auto overlaps = [&](const pb::Slot& slot) { return other->second.is_on(slot.node()); };
    if (other != reservations_.end() &&
        (other->second.owner() == id || std::ranges::any_of(clearance.plan, overlaps)))
      revoke(serial);
  }
  *put(step_.writes).mutable_reservation() = record;
  install(record, jobs_.at(id.job));
  requeue(jobs_.at(id.job));
  if (clearance.leaving.empty()) publish(nodes_.at(clearance.plan.front().node()));
}

void Scheduler::install(const pb::Reservation& record, const Job& job) {
  last_reservation_ = std::max(last_reservation_, record.serial());
  const Reservation& reservation =
      reservations_.try_emplace(record.serial(), record, job.account(), job.priority())
          .first->second;
  count_reserved(reservation, 1);
  for (const auto& name : reservation.nodes()) {
    nodes_.at(name).reservations.insert(record.serial());
    offer(nodes_.at(name));
  }
}

/// Room that is being preempted is as good as held.
void Scheduler::count_reserved(const Reservation& reservation, std::int64_t sign) {
  if (reservation.record().preempting()) {
    shares_.count_held(reservation.account(), reservation.total(), sign);
  } else {
    shares_.count_reserved(reservation.account(), reservation.total(),
                           reservation.priority().shared, sign);
  }
}

/// The caller updates the owner's claims.
void Scheduler::drop_reservation(std::uint64_t serial) {
  const auto entry = reservations_.extract(serial);
  const Reservation& reservation = entry.mapped();
  erase(step_.writes).mutable_reservation()->set_serial(serial);
  count_reserved(reservation, -1);
  ++reservations_version_;
  for (const auto& name : reservation.nodes()) {
    Node& node = nodes_.at(name);
    node.reservations.erase(serial);
    node.capacity.give(reservation.set_aside_on(name));
    publish(node);
  }
}

void Scheduler::revoke(std::uint64_t serial) {
  const JobId owner = reservations_.at(serial).owner().job;
  drop_reservation(serial);
  requeue(jobs_.at(owner));
}

/// Starts the reservations that are free, and gives up those that a change to a node has spoilt.
void Scheduler::start_reserved() {
  std::set<std::uint64_t> serials;
  for (const auto& name : opened_) {
    if (const auto node = nodes_.find(name); node != nodes_.end())
      serials.insert(node->second.reservations.begin(), node->second.reservations.end());
  }
  for (const auto serial : serials) {
    if (!reservations_.contains(serial)) continue;
    const Reservation& reservation = reservations_.at(serial);
    const Claim& claim = queue_.line_of(reservation.owner())->claim;
    const auto is_spoilt = [&](const pb::Slot& slot) {
      const Node& node = nodes_.at(slot.node());
      if (!opened_.contains(slot.node()) || !node.link || node.record.status().discovering())
        return false;
      const auto member = std::ranges::find(claim.members, slot.assignment().container().group(),
                                            &Claim::Member::group);
      return !why_closed(node).empty() || member == claim.members.end() ||
             !claim.allows(*member, node.capacity.status()) ||
             !reservation.is_possible_on(slot.node(), node.capacity);
    };
    const auto is_free = [&](const std::string& name) {
      return why_closed(nodes_.at(name)).empty() &&
             reservation.is_free_on(name, nodes_.at(name).capacity.room());
    };
    // Such a line takes its turn before the reservation's own.
    const auto takes_it_over = [&](const auto& entry) {
      const Line& line = entry.second;
      if (line.entries.empty() || line.is_reserved() || !outranks(line, line.rank(), reservation) ||
          shares_.exceeded(line.claim) || precedence_over(line, line.rank()))
        return false;
      const auto found = find_room(line);
      return found && !found->ignored.empty() &&
             std::ranges::any_of(
                 found->plan, [&](const pb::Slot& slot) { return reservation.is_on(slot.node()); });
    };
    const auto& slots = reservation.record().slots();
    if (std::ranges::any_of(slots, is_spoilt)) {
      revoke(serial);
    } else if (std::ranges::all_of(reservation.nodes(), is_free) &&
               !limit_on(claim, &reservation) &&
               std::ranges::none_of(queue_.lines(), takes_it_over)) {
      start(reservation.owner(), {Plan(slots.begin(), slots.end()), {serial}});
    }
  }
}

/// A reservation outlasts the restart of a node manager, but does not wait for a silent node.
void Scheduler::check_reservations() {
  spares_taken_ = 0;
  std::vector<std::uint64_t> silent;
  for (auto& [serial, reservation] : reservations_) {
    const auto is_silent = [&](const std::string& name) {
      return now_.uptime - nodes_.at(name).last_heard > kSilenceLimit;
    };
    if (std::ranges::any_of(reservation.nodes(), is_silent)) silent.push_back(serial);
    // Who outranks it, and whether a limit lets it start, change with the queues' use, wherever
    // that is.
    if (reservation.has_run_out_of_patience(now_.wall_ms) || shares_.settings().queues.size() > 1 ||
        shares_.has_limits()) {
      opened_.insert(reservation.nodes().begin(), reservation.nodes().end());
      retry_all_ = true;
    }
  }
  for (const auto serial : silent) {
    if (reservations_.contains(serial)) revoke(serial);
  }
}

}  // namespace berth::core
