#pragma once

#include <optional>
#include <vector>

#include "core/scheduler/dispatch/cluster_view.hpp"

namespace berth::core {

/// The best-ranked group that a limit holds back.
struct FirstAtLimit {
  Rank rank;
  Limit limit;
};

/// Applies ceilings, users' limits and the totals of counted resources in the order of the ranks.
/// While a limit holds a group back, groups that rank behind it take nothing more of that limit, so
/// small jobs cannot keep a large one waiting for ever.
class LimitOrder {
 public:
  explicit LimitOrder(const ClusterView& view) : view_(view) {}

  /// The limit that the claim would exceed. `own` is its reservation, or null.
  [[nodiscard]] std::optional<Limit> limit_on(const Claim& claim, const Reservation* own) const;

  /// A better-ranked group that waits for a limit on which the claim draws too.
  [[nodiscard]] std::optional<FirstAtLimit> first_ahead_of(const Claim& claim,
                                                           const Rank& rank) const;

 private:
  [[nodiscard]] std::vector<FirstAtLimit> find_firsts() const;

  const ClusterView& view_;
  // These are kept until the shares or the wait queue change.
  mutable std::vector<FirstAtLimit> firsts_;
  mutable std::uint64_t firsts_version_ = 0;
};

}  // namespace berth::core
