#include "core/scheduler/dispatch/limit_order.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/feasibility.hpp"

namespace berth::core {

/// A reservation that lends its room lends its part of the limits with it, and so its own job may
/// have to wait for what others hold.
std::optional<Limit> LimitOrder::limit_on(const Claim& claim, const Reservation* own) const {
  if (own != nullptr)
    return own->record().preempting() ? std::nullopt
                                      : view_.shares.exceeded(claim, Shares::Beside::held);
  auto limit = view_.shares.exceeded(claim);
  if (!limit || limit->reserved == 0) return limit;
  Lent lent;
  for (const auto& [serial, reservation] : view_.reservations()) {
    if (!reservation.lends_to(claim, view_.now.wall_ms)) continue;
    lent.in_cluster += reservation.total();
    if (reservation.account().queue == claim.account.queue) lent.in_queue += reservation.total();
  }
  return view_.shares.exceeded(claim, Shares::Beside::promised, &lent);
}

std::vector<FirstAtLimit> LimitOrder::find_firsts() const {
  std::map<std::tuple<Limit::Scope, Account, std::string>, FirstAtLimit> by_limit;
  for (const auto& [key, pending] : view_.queue.classes()) {
    auto limit = limit_on(pending.claim, nullptr);
    const auto rank = limit ? pending.first_unreserved() : std::nullopt;
    if (!limit || !rank) continue;
    // While its user's own jobs are enough to hold it back, other users need not wait for it.
    if (limit->held_by_user + limit->needed > limit->most) limit->scope = Limit::Scope::user;
    const Account whose =
        limit->scope == Limit::Scope::user ? limit->account : Account{limit->account.queue};
    const std::tuple which(limit->scope, whose, limit->resource);
    const auto known = by_limit.find(which);
    if ((known == by_limit.end() || *rank < known->second.rank) && could_ever_start(view_, pending))
      by_limit[which] = {*rank, *limit};
  }
  std::vector<FirstAtLimit> firsts;
  firsts.reserve(by_limit.size());
  for (auto& [which, first] : by_limit) firsts.push_back(std::move(first));
  return firsts;
}

std::optional<FirstAtLimit> LimitOrder::first_ahead_of(const Claim& claim, const Rank& rank) const {
  if (!view_.shares.has_limits()) return std::nullopt;
  if (const auto version = view_.shares.version() + view_.queue.version();
      firsts_version_ != version) {
    firsts_ = find_firsts();
    firsts_version_ = version;
  }
  const auto found = std::ranges::find_if(firsts_, [&](const FirstAtLimit& other) {
    return other.rank < rank && other.limit.binds(claim);
  });
  return found == firsts_.end() ? std::nullopt : std::optional(*found);
}

}  // namespace berth::core
