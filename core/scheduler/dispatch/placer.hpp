#pragma once

#include <optional>

#include "core/scheduler/dispatch/overlay.hpp"
#include "core/scheduler/dispatch/reserved_room.hpp"

namespace berth::core {

/// Room for a claim, and the reservations that had to be ignored to find it.
struct FoundRoom {
  Plan plan;
  Serials ignored;
};

/// Finds where a claim could start now. It changes nothing.
class Placer {
 public:
  Placer(const ClusterView& view, PlacementPolicy& policy) : view_(view), policy_(policy) {}

  /// For the class's first group. Free room comes before reserved room that is open to it.
  [[nodiscard]] std::optional<FoundRoom> find_room(const PendingClass& pending) const;

 private:
  [[nodiscard]] std::optional<Plan> place_first_of(const PendingClass& pending,
                                                   Overlay& overlay) const;
  [[nodiscard]] std::optional<Plan> place(const Claim& claim, Overlay& overlay) const;
  [[nodiscard]] std::optional<Plan> place_by_policy(const Claim& claim, Overlay& overlay) const;

  const ClusterView& view_;
  PlacementPolicy& policy_;
};

}  // namespace berth::core
