#include "core/scheduler/dispatch/victims.hpp"

#include <algorithm>

namespace berth::core {

VictimFilter::VictimFilter(const ClusterView& view, const Claim& claim, const Rank& rank)
    : view_(view),
      claim_(claim),
      rank_(rank),
      by_guarantee_(view.shares.is_guaranteed(claim.account.queue, claim.total)),
      by_priority_(view.settings().preemption.by_priority &&
                   view.jobs.priorities().at(claim.account.queue).begin()->first <
                       rank.priority()) {}

CandidateNode VictimFilter::candidate_for(const NodeEntry& node,
                                          std::span<const std::uint64_t> ignored) {
  CandidateNode candidate = core::candidate_for(view_, node, ignored);
  // The lowest priority goes first, and then the newest, which loses the least work. The members of
  // a gang have the same key, since they go together.
  using Order = std::tuple<Priority, std::int64_t, ClaimantId, std::optional<HolderId>>;
  std::map<Order, Occupant, std::greater<>> victims;
  for (Occupant& occupant : candidate.occupants) {
    const HolderId id = holder_id_of(*occupant.held.front());
    const Ledger::Charge* charge = view_.allocator.ledger().find(id);
    if (charge == nullptr) continue;
    const Job& job = view_.jobs.at(id.job());
    if (charge->leaving) {
      occupant.weight = 0;
    } else if (const auto executor = id.executor()) {
      occupant.weight = std::max<std::int64_t>(1, std::ssize(node.capacity.tasks_in(*executor)));
    } else if (const auto leader = job.gang_of(id.claimant().group().value_or(0))) {
      occupant.gang = ClaimantId{id.job(), Claimant::of_group(*leader)};
      occupant.weight = job.gang_size(*leader);
    }
    // A user's own priorities must not turn the choice to other users' jobs.
    const Priority priority{job.priority().shared, job.account() == claim_.account
                                                       ? job.priority().own
                                                       : job.priority().shared};
    const Order order(-priority, charge->stay.since,
                      occupant.gang.value_or(ClaimantId{id.job(), id.claimant()}),
                      occupant.gang ? std::nullopt : std::optional(id));
    if (const auto known = victims.find(order); known != victims.end()) {
      known->second.held.push_back(occupant.held.front());
    } else if (charge->leaving || may_go(job, occupant)) {
      victims.emplace(order, std::move(occupant));
    }
  }
  candidate.occupants.clear();
  for (auto& [order, occupant] : victims) candidate.occupants.push_back(std::move(occupant));
  return candidate;
}

bool VictimFilter::may_go(const Job& job, Occupant& occupant) {
  if (job.id() == rank_.id.job || job.record().outline_only() ||
      !view_.shares.settings_of(job.account().queue).preemptible)
    return false;
  if (job.account().queue == claim_.account.queue)
    return by_priority_ && rank_.priority().beats(job.priority(), job.account() == claim_.account);
  return by_guarantee_ && is_borrowed(job, occupant);
}

/// What goes with the occupant, on all nodes.
ResourceVector VictimFilter::holdings_of(const Job& job, const Occupant& occupant) const {
  if (!occupant.gang)
    return view_.allocator.ledger().find(holder_id_of(*occupant.held.front()))->amounts;
  ResourceVector all;
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.gang_of(group) == occupant.gang->claimant.group())
      all.add(ResourceVector::of(job.group_spec(group).resources()), job.open_in(group));
  }
  return all;
}

/// Whether an occupant of another queue may be beyond that queue's guarantee. It also sets what the
/// occupant draws on the allowance. Only what the victim's own guarantee names decides, so that two
/// queues never take the same room in turns.
bool VictimFilter::is_borrowed(const Job& job, Occupant& occupant) {
  const std::string& queue = job.account().queue;
  const ResourceVector held = holdings_of(job, occupant);
  bool beyond = false;
  for (const auto& [resource, surplus] : view_.shares.surplus_of(queue, held)) {
    const std::string key = fmt::format("{}/{}", queue, resource);
    allowance_.set(key, surplus - view_.allocator.ledger().leaving(queue)[resource]);
    occupant.draws.set(key, held[resource]);
    beyond = beyond || allowance_[key] > 0;
  }
  if (!occupant.draws.empty()) return beyond;
  return std::ranges::any_of(held,
                             [&](const auto& entry) { return claim_.total.contains(entry.first); });
}

}  // namespace berth::core
