#include "core/scheduler/packing/ranking.hpp"

#include <bit>
#include <numeric>

#include "core/scheduler/packing/node_choice.hpp"

namespace berth::core::packing {

void Ranking::update(const NodeGroups& groups,
                     const std::function<Score(const NodeGroups::Group&)>& score) {
  const auto& slots = groups.slots();
  const std::size_t leaves = std::max(scores_.size(), std::bit_ceil(slots.size()));
  const bool grown = leaves > scores_.size();
  scores_.resize(leaves, kNoFit);

  // All scores come first, since a match reads the names of the groups that fit.
  std::vector<NodeGroups::Slot> changed;
  for (const auto slot : groups.by_change()) {
    const auto& group = slots[slot];
    if (group.changed <= seen_) break;
    const Score before = scores_[slot];
    if (group.nodes.empty()) {
      scores_[slot] = kNoFit;
    } else if (group.filled > seen_) {
      scores_[slot] = score(group);
    }
    if (before != kNoFit || scores_[slot] != kNoFit) changed.push_back(slot);
  }
  seen_ = groups.now();

  if (grown) {
    winners_.resize(2 * leaves);
    std::iota(winners_.begin() + static_cast<std::ptrdiff_t>(leaves), winners_.end(), 0);
  }
  if (grown || changed.size() * std::bit_width(leaves) > leaves) {
    for (std::size_t match = leaves - 1; match > 0; --match) play(groups, match);
    return;
  }
  for (const auto slot : changed) {
    for (std::size_t match = (leaves + slot) / 2; match > 0; match /= 2) play(groups, match);
  }
}

void Ranking::play(const NodeGroups& groups, std::size_t match) {
  const auto one = winners_[2 * match];
  const auto other = winners_[(2 * match) + 1];
  const bool tie = scores_[one] == scores_[other] && scores_[one] != kNoFit;
  const bool other_wins = tie ? groups.slots()[other].first() < groups.slots()[one].first()
                              : scores_[other] < scores_[one];
  winners_[match] = other_wins ? other : one;
}

std::optional<Ranking::Choice> Ranking::first(const NodeGroups& groups,
                                              const Demand& demand) const {
  Choice best;
  search(groups, demand, 1, best);
  if (best.score == kNoFit) return std::nullopt;
  return best;
}

void Ranking::search(const NodeGroups& groups, const Demand& demand, std::size_t match,
                     Choice& best) const {
  const auto slot = winners_[match];
  const Score score = scores_[slot];
  const auto is_better = [&](const std::string& node) {
    return score < best.score || (score == best.score && node < best.placement.node);
  };
  if (score == kNoFit || !is_better(groups.slots()[slot].first())) return;
  if (match < scores_.size()) {
    const std::size_t winner = winners_[2 * match] == slot ? 2 * match : (2 * match) + 1;
    search(groups, demand, winner, best);
    search(groups, demand, winner ^ 1U, best);
    return;
  }
  for (const auto& [node, room] : groups.slots()[slot].nodes) {
    if (!is_better(node)) return;
    if (auto placement = place_on(node, *room, demand))
      best = {score, slot, room, std::move(*placement)};
  }
}

}  // namespace berth::core::packing
