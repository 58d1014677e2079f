#pragma once

#include "core/scheduler/dispatch/cluster_view.hpp"

namespace berth::core {

// Tells "not yet" from "never". Offline nodes and unhealthy devices count, since they may come
// back.

/// Fails if the claim could not start even in an empty cluster. The code says whether the nodes are
/// too small, a limit is too low, or no node runs its user's jobs.
Expected<> could_ever_start(const ClusterView& view, const Claim& claim);

/// The same, remembered in the class until the nodes or the settings change.
const Expected<>& could_ever_start(const ClusterView& view, const PendingClass& pending);

}  // namespace berth::core
