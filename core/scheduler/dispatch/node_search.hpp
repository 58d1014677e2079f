#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/scheduler/dispatch/cluster_view.hpp"
#include "core/scheduler/dispatch/vacancy.hpp"

namespace berth::core {

/// The node with all who could leave it. Those that a reservation waits for are spoken for, unless
/// that reservation is one of the `ignored`.
CandidateNode candidate_for(const ClusterView& view, const NodeEntry& node,
                            std::span<const std::uint64_t> ignored);

/// Looks for a vacancy on a part of the nodes first, so that the usual cost does not grow with the
/// cluster. Each search begins where the last one stopped, and looks at all nodes before it fails.
class NodeSearch {
 public:
  using MakeCandidate = std::function<CandidateNode(const NodeEntry&)>;

  explicit NodeSearch(const NodeTable& nodes) : nodes_(nodes) {}

  std::optional<Vacancy> find(const Claim& claim, const MakeCandidate& make_candidate, Goal goal,
                              const ResourceVector& allowance = {});

  void on_tick() { searched_since_tick_ = 0; }

 private:
  const NodeTable& nodes_;
  std::string next_node_;
  std::size_t searched_since_tick_ = 0;
};

}  // namespace berth::core
