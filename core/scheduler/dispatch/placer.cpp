#include "core/scheduler/dispatch/placer.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/vacancy.hpp"

namespace berth::core {

std::optional<FoundRoom> Placer::find_room(const PendingClass& pending) const {
  Overlay overlay(view_.nodes, policy_);
  if (auto plan = place_first_of(pending, overlay)) return FoundRoom{std::move(*plan)};
  Serials ignored = open_to(view_, pending);
  if (ignored.empty()) return std::nullopt;
  for (const auto serial : ignored) {
    const Reservation& reservation = view_.reservations().at(serial);
    for (const auto& node : reservation.nodes()) overlay.give(node, reservation.set_aside_on(node));
  }
  auto plan = place_first_of(pending, overlay);
  if (!plan) return std::nullopt;
  return FoundRoom{std::move(*plan), std::move(ignored)};
}

/// A retry goes where its task has not failed yet, if there is room.
std::optional<Plan> Placer::place_first_of(const PendingClass& pending, Overlay& overlay) const {
  const ClaimantId id = pending.rank().id;
  if (auto failed_on = view_.jobs.at(id.job).nodes_failed_on(id.claimant); !failed_on.empty()) {
    Claim elsewhere = pending.claim;
    elsewhere.excluded_nodes = std::move(failed_on);
    if (auto plan = place(elsewhere, overlay)) return plan;
  }
  return place(pending.claim, overlay);
}

/// The policy places one task after the other. That finds all the room there is for tasks of one
/// shape, unless they have to be together. Any other gang takes a look at every node.
std::optional<Plan> Placer::place(const Claim& claim, Overlay& overlay) const {
  const bool fits_anywhere = claim.together.empty() || claim.size() == 1;
  if (auto plan = fits_anywhere ? place_by_policy(claim, overlay) : std::nullopt) return plan;
  if (fits_anywhere && claim.members.size() == 1) return std::nullopt;

  std::vector<CandidateNode> candidates;
  for (const auto& [name, node] : view_.nodes.all()) {
    if (const Room& room = overlay.room_of(node);
        claim.has_member_sized_for(room) && node.takes_work())
      candidates.push_back({name, room});
  }
  std::ranges::stable_sort(candidates, {},
                           [](const CandidateNode& one) { return one.room.free_cpu(); });
  auto vacancy = find_vacancy(claim, std::move(candidates));
  if (!vacancy) return std::nullopt;
  return std::move(vacancy->plan);
}

/// If it finds no plan, the overlay is left as it was.
std::optional<Plan> Placer::place_by_policy(const Claim& claim, Overlay& overlay) const {
  Plan plan;
  std::set<std::string> taken;  // The values of `apart` that the plan uses.
  for (const auto& member : claim.members) {
    const Demand demand{
        member.resources, claim.user.uid(), claim.user.name(),
        [&](const std::string&, const Room& node) {
          return claim.allows(member, node.status()) &&
                 (taken.empty() || !taken.contains(attribute_of(node.status(), claim.apart)));
        }};
    for (std::uint32_t i = 0; i < member.count; ++i) {
      auto placement = policy_.place(demand);
      if (!placement) {
        for (const auto& slot : plan) overlay.give(slot.node(), slot.assignment());
        return std::nullopt;
      }
      const pb::Slot& slot =
          plan.emplace_back(slot_for(member, placement->node, std::move(placement->devices)));
      if (plan.size() == claim.size()) break;
      overlay.take(slot.node(), slot.assignment());
      if (!claim.apart.empty())
        taken.insert(attribute_of(view_.nodes.at(slot.node()).capacity.status(), claim.apart));
    }
  }
  return plan;
}

}  // namespace berth::core
