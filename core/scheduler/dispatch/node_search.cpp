#include "core/scheduler/dispatch/node_search.hpp"

#include <algorithm>

namespace berth::core {
namespace {

/// A search first tries this many nodes that could hold a part of the claim, and one more for each
/// task.
constexpr std::size_t kNodesSearched = 128;
/// Where tasks end by the thousand each second, most reservations are overtaken at once by room
/// elsewhere. So searches for them narrow to this many nodes once a tick's allowance is spent.
constexpr std::size_t kFewNodesSearched = 4;
constexpr std::size_t kNodesSearchedInATick = 1024;

}  // namespace

CandidateNode candidate_for(const ClusterView& view, const NodeEntry& node,
                            std::span<const std::uint64_t> ignored) {
  CandidateNode candidate{node.name(), view.room_ignoring(node, ignored)};
  std::vector<const Reservation*> others;
  for (const auto serial : node.reservations) {
    if (std::ranges::count(ignored, serial) == 0) others.push_back(&view.reservations().at(serial));
  }
  for (const auto* held : node.capacity.occupants()) {
    const HolderId id = holder_id_of(*held);
    if (std::ranges::none_of(others,
                             [&](const Reservation* other) { return other->waits_for(id); }))
      candidate.occupants.push_back(
          {.held = {held}, .ends_by = view.allocator.ledger().ends_by(id)});
  }
  return candidate;
}

std::optional<Vacancy> NodeSearch::find(const Claim& claim, const MakeCandidate& make_candidate,
                                        Goal goal, const ResourceVector& allowance) {
  const NodeTable::Nodes& nodes = nodes_.all();
  const bool hurried = goal == Goal::soonest && nodes.size() > kNodesSearched &&
                       searched_since_tick_ >= kNodesSearchedInATick;
  const std::size_t enough = (hurried ? kFewNodesSearched : kNodesSearched) + claim.size();
  searched_since_tick_ += enough;
  std::vector<CandidateNode> candidates;
  auto next = nodes.lower_bound(next_node_);
  for (std::size_t visited = 0; visited < nodes.size(); ++visited, ++next) {
    if (next == nodes.end()) next = nodes.begin();
    const NodeEntry& node = next->second;
    if (!node.takes_work() || !claim.has_member_for(node.capacity.emptied())) continue;
    candidates.push_back(make_candidate(node));
    if (candidates.size() != enough) continue;
    next_node_ = node.name();
    if (auto vacancy = find_vacancy(claim, candidates, goal, allowance)) return vacancy;
  }
  return find_vacancy(claim, std::move(candidates), goal, allowance);
}

}  // namespace berth::core
