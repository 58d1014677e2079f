#pragma once

#include <span>

#include "core/scheduler/dispatch/node_search.hpp"

namespace berth::core {

/// Works out, node by node, whom one claim may preempt: lower priorities in its own queue, and what
/// other queues hold beyond their guarantees.
class VictimFilter {
 public:
  VictimFilter(const ClusterView& view, const Claim& claim, const Rank& rank);

  /// Whether the claim has either right at all.
  [[nodiscard]] bool may_preempt() const { return by_guarantee_ || by_priority_; }

  /// The node with the occupants that may go, those that lose least first. It includes those that
  /// are leaving anyway, at no cost.
  CandidateNode candidate_for(const NodeEntry& node, std::span<const std::uint64_t> ignored);

  /// How much the other queues may lose, as far as the candidates so far draw on it. Each resource
  /// goes by "QUEUE/RESOURCE".
  [[nodiscard]] const ResourceVector& allowance() const { return allowance_; }

 private:
  bool may_go(const Job& job, Occupant& occupant);
  bool is_borrowed(const Job& job, Occupant& occupant);
  [[nodiscard]] ResourceVector holdings_of(const Job& job, const Occupant& occupant) const;

  const ClusterView& view_;
  const Claim& claim_;
  Rank rank_;
  bool by_guarantee_;
  bool by_priority_;
  ResourceVector allowance_;
};

}  // namespace berth::core
