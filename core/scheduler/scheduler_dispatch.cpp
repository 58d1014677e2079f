// Hands out room in the order of the ranks. Work passes a better-ranked job only where that cannot
// delay it: scheduler_reservations.cpp sees to that for room, and `precedence_over` for limits.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {

void Scheduler::dispatch() {
  const bool retry_all = std::exchange(retry_all_, false);
  if (retry_all) start_reserved();
  retry_all_ = false;  // What that has freed is in `opened_`.
  const std::vector<Line*> fresh = queue_.take_fresh();
  const bool takes_all = retry_all || preempt_all_;
  const auto has_one_priority = [](const auto& queue) { return queue.second.size() == 1; };
  Round round{.is_in_order =
                  takes_all && std::ranges::all_of(priorities_by_queue_, has_one_priority)};
  const std::vector<Line*> lines = takes_all ? queue_.all_lines() : fresh;
  for (Line* line : lines) round.turns.add(*line);
  take_opened(round);
  if (!play(round)) {
    for (const Node* node : round.opened) opened_.insert(node->record.name());
    return;
  }
  if (shares_.settings().preemption.enabled)
    preempt(std::exchange(preempt_all_, false) ? lines : fresh);
  preempt_all_ = false;
  reserve_for_first();
}

/// Returns false if it has to begin again: a reservation that was dropped has freed room, which the
/// best rank gets first, and has changed the ranks.
bool Scheduler::play(Round& round) {
  while (Line* line = round.turns.next()) {
    const bool was_reserved = line->is_reserved();
    const std::uint64_t version = reservations_version_;
    if ((!line->blocked || may_fit(*line, round)) && take_turn(*line, round)) {
      round.turns.add(*line);
    } else {
      round.passed.push_back(line);
    }
    if (!retry_all_) continue;
    // A job that has started in place of its own reservation has bettered no rank. In a busy
    // cluster every fourth does, so the round goes on, unless an executor or another reservation
    // has to be seen to first.
    const auto is_reserved = [&](const std::string& name) {
      return !nodes_.at(name).reservations.empty();
    };
    if (!round.is_in_order || !was_reserved || reservations_version_ != version + 1 ||
        !jobs_to_tend_.empty() || std::ranges::any_of(opened_, is_reserved))
      return false;
    retry_all_ = false;
    take_opened(round);
    for (Line* passed : std::exchange(round.passed, {})) round.turns.add(*passed);
  }
  return true;
}

void Scheduler::take_opened(Round& round) {
  for (const auto& name : std::exchange(opened_, {})) {
    const auto node = nodes_.find(name);
    if (node == nodes_.end()) continue;
    round.opened.push_back(&node->second);
    for (auto& [shape, openings] : round.openings) openings.free.push_back(&node->second);
  }
}

/// A node that has no room for a shape is not asked again, unless it is opened again.
bool Scheduler::may_fit(const Line& line, Round& round) const {
  const auto [entry, is_new] = round.openings.try_emplace(line.shape);
  auto& [free, reserved] = entry->second;
  if (is_new) free = round.opened;
  for (std::size_t i = free.size(); i-- > 0;) {
    const Node* node = free[i];
    if (line.claim.has_member_sized_for(node->capacity)) {
      if (line.claim.has_member_for(node->capacity)) return true;
      continue;  // It stays, for a line that may use it.
    }
    if (!node->reservations.empty()) reserved.push_back(node);
    free[i] = free.back();
    free.pop_back();
  }
  const auto gives_way = [&](const Node* node) { return may_fit_in_reserved(line, *node); };
  return (!reserved.empty() || !free.empty()) && may_use_reservations(line) &&
         (std::ranges::any_of(reserved, gives_way) || std::ranges::any_of(free, gives_way));
}

/// Returns whether the line deserves another turn.
bool Scheduler::take_turn(Line& line, const Round& round) {
  const Rank rank = line.rank();
  const bool reserved = line.is_reserved();
  const bool was_blocked = std::exchange(line.blocked, false);
  if (limit_on(line.claim, reserved ? reservation_of(rank.id) : nullptr)) return false;
  const auto found = find_room(line);
  line.blocked = !found;
  if (!found || (!reserved && precedence_over(line, rank))) return false;
  // The next of the line, too, can fit only where room has opened.
  line.blocked = was_blocked;
  // One that borrows may also take room which a better rank has yet to reserve.
  const auto lends = [&](std::uint64_t serial) {
    return reservations_.at(serial).lends_to(line.claim, now_.wall_ms);
  };
  if (reserved || (!found->ignored.empty() && std::ranges::none_of(found->ignored, lends)) ||
      !(round.is_in_order ? reserve_for_passed(line, found->plan, round.passed)
                          : reserve_for_passed(line, found->plan, queue_.all_lines())))
    start(rank.id, *found);
  return true;
}

std::optional<Scheduler::Found> Scheduler::find_room(const Line& line) {
  if (auto plan = place_next_of(line)) return Found{std::move(*plan)};
  const std::vector<std::uint64_t> ignored = open_to(line);
  if (ignored.empty()) return std::nullopt;
  const auto shift = [&](void (Room::*change)(const pb::Assignment&)) {
    for (const auto serial : ignored) {
      const Reservation& reservation = reservations_.at(serial);
      for (const auto& name : reservation.nodes()) {
        Node& node = nodes_.at(name);
        (node.capacity.*change)(reservation.set_aside_on(name));
        if (why_closed(node).empty()) policy_->offer(name, node.capacity);
      }
    }
  };
  shift(&Room::give);
  auto plan = place_next_of(line);
  shift(&Room::take);
  if (!plan) return std::nullopt;
  return Found{std::move(*plan), ignored};
}

/// A retry goes where its task has not failed yet, if there is room.
std::optional<Plan> Scheduler::place_next_of(const Line& line) {
  const GroupId id = line.rank().id;
  if (auto failed_on = jobs_.at(id.job).nodes_failed_on(id.group); !failed_on.empty()) {
    Claim elsewhere = line.claim;
    elsewhere.shuns = std::move(failed_on);
    if (auto plan = place(elsewhere)) return plan;
  }
  return place(line.claim);
}

/// The policy places one task after the other. That finds all the room there is for tasks of one
/// shape, unless they have to be together.
std::optional<Plan> Scheduler::place(const Claim& claim) {
  const bool any_neighbourhood = claim.together.empty() || claim.size() == 1;
  if (auto plan = any_neighbourhood ? place_by_policy(claim) : std::nullopt) return plan;
  if (any_neighbourhood && claim.members.size() == 1) return std::nullopt;

  std::vector<Site> sites;
  for (const auto& [name, node] : nodes_) {
    if (claim.has_member_sized_for(node.capacity) && why_closed(node).empty())
      sites.push_back({name, node.capacity.room()});
  }
  std::ranges::stable_sort(sites, {}, [](const Site& site) { return site.room.free_cpu(); });
  auto clearance = clear_room(claim, std::move(sites));
  if (!clearance) return std::nullopt;
  return std::move(clearance->plan);
}

std::optional<Plan> Scheduler::place_by_policy(const Claim& claim) {
  Plan plan;
  std::set<std::string> taken;  // Values of `apart`.
  const auto count_in = [&](const pb::Slot& slot, void (Room::*change)(const pb::Assignment&)) {
    if (claim.size() == 1) return;
    Capacity& capacity = nodes_.at(slot.node()).capacity;
    (capacity.*change)(slot.assignment());
    policy_->offer(slot.node(), capacity);
    if (!claim.apart.empty()) taken.insert(attribute_of(capacity.status(), claim.apart));
  };
  bool complete = true;
  for (const auto& member : claim.members) {
    const Demand demand{
        member.resources, claim.user.uid(), claim.user.name(),
        [&](const std::string&, const Capacity& node) {
          return claim.allows(member, node.status()) &&
                 (taken.empty() || !taken.contains(attribute_of(node.status(), claim.apart)));
        }};
    for (std::uint32_t i = 0; complete && i < member.count; ++i) {
      auto placement = policy_->place(demand);
      complete = placement.has_value();
      if (placement)
        count_in(
            plan.emplace_back(slot_for(member, placement->node, std::move(placement->devices))),
            &Room::take);
    }
  }
  for (const auto& slot : plan) count_in(slot, &Room::give);
  return complete ? std::optional(std::move(plan)) : std::nullopt;
}

/// A reservation that lends its room lends its part of the limits with it, and so its own job may
/// have to wait for what others hold.
std::optional<Limit> Scheduler::limit_on(const Claim& claim, const Reservation* own) const {
  if (own != nullptr)
    return own->record().preempting() ? std::nullopt
                                      : shares_.exceeded(claim, Shares::Beside::held);
  auto limit = shares_.exceeded(claim);
  if (!limit || limit->reserved == 0) return limit;
  Lent lent;
  for (const auto& [serial, reservation] : reservations_) {
    if (!reservation.lends_to(claim, now_.wall_ms)) continue;
    add_to(lent.in_cluster, reservation.total());
    if (reservation.account().queue == claim.account.queue)
      add_to(lent.in_queue, reservation.total());
  }
  return shares_.exceeded(claim, Shares::Beside::promised, &lent);
}

void Scheduler::find_precedences() const {
  std::map<std::tuple<Limit::Scope, Account, std::string>, Precedence> best;
  for (const auto& [key, line] : queue_.lines()) {
    auto limit = limit_on(line.claim, nullptr);
    const auto rank = limit ? line.first_unreserved() : std::nullopt;
    if (!limit || !rank) continue;
    // While its user's own jobs are enough to hold it back, other users need not wait for it.
    if (limit->held_by_user + amount_in(line.claim.total, limit->resource) > limit->most)
      limit->scope = Limit::Scope::user;
    const std::tuple which(
        limit->scope,
        limit->scope == Limit::Scope::user ? limit->account : Account{limit->account.queue},
        limit->resource);
    const auto known = best.find(which);
    if ((known == best.end() || *rank < known->second.rank) && never_of(line).empty())
      best[which] = {*rank, *limit};
  }
  precedences_.clear();
  for (auto& [which, precedence] : best) precedences_.push_back(std::move(precedence));
}

std::optional<Scheduler::Precedence> Scheduler::precedence_over(const Line& line,
                                                                const Rank& rank) const {
  if (!shares_.has_limits()) return std::nullopt;
  if (const auto version = shares_.version() + queue_.version();
      std::exchange(precedences_version_, version) != version)
    find_precedences();
  const auto found = std::ranges::find_if(precedences_, [&](const Precedence& other) {
    return other.rank < rank && other.limit.binds(line.claim);
  });
  return found == precedences_.end() ? std::nullopt : std::optional(*found);
}

void Scheduler::start(GroupId id, const Found& found) {
  Job& job = jobs_.at(id.job);
  const Line& line = *queue_.line_of(id);
  const Rank rank = line.rank_of({-job.priority(), id});
  const auto is_used = [&](const Reservation& reservation) {
    return std::ranges::any_of(
        found.plan, [&](const pb::Slot& slot) { return reservation.is_on(slot.node()); });
  };
  std::vector<std::uint64_t> borrowed;
  std::vector<std::uint64_t> displaced;
  const Reservation* own = reservation_of(id);
  for (const auto serial : found.ignored) {
    const Reservation& reservation = reservations_.at(serial);
    if (reservation.owner() == id) {
      own = &reservation;
    } else if (is_used(reservation)) {
      (outranks(line, rank, reservation) ? displaced : borrowed).push_back(serial);
    }
  }
  if (own != nullptr) drop_reservation(own->record().serial());

  const std::vector<ContainerId> started = start_tasks(job, found.plan);
  for (std::size_t i = 0; i < started.size(); ++i) {
    const std::string& node = found.plan[i].node();
    for (const auto serial : borrowed) {
      if (reservations_.at(serial).is_on(node)) reservations_.at(serial).add_borrower(started[i]);
    }
    offer(nodes_.at(node));
  }
  for (const auto serial : borrowed)
    *put(step_.writes).mutable_reservation() = reservations_.at(serial).record();
  for (const auto serial : displaced) revoke(serial);
  touch(job);
}

/// Or executors. The caller offers the nodes and touches the job.
std::vector<ContainerId> Scheduler::start_tasks(Job& job, Plan plan) {
  add_addresses(job, plan);
  std::vector<ContainerId> started;
  for (pb::Slot& slot : plan) {
    Capacity& capacity = nodes_.at(slot.node()).capacity;
    if (is_executor_group(slot.assignment().container().group())) {
      const pb::Assignment& held =
          job.add_executor(std::move(slot), cluster_.incarnation(), now_, step_.writes)
              .slot()
              .assignment();
      capacity.hold(held);
      ledger_.open(job.account(), held, now_.wall_ms, shares_);
      started.push_back(id_of(held));
      continue;
    }
    const pb::Attempt& attempt = job.begin_attempt(std::move(slot), now_, step_.writes);
    // After a restore the node may have reported this id, with the devices of a forgotten pick.
    capacity.release(started.emplace_back(id_of(attempt.assignment())));
    capacity.hold(attempt.assignment());
    charge(job, attempt);
  }
  // Only now does each member of a gang know where the others are.
  for (const ContainerId id : started) {
    if (const auto* attempt = job.open_attempt(id))
      send_launch(nodes_.at(attempt->node()), job, *attempt);
  }
  return started;
}

}  // namespace berth::core
