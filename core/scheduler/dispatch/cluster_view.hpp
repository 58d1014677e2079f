#pragma once

#include "core/scheduler/cluster_state.hpp"
#include "core/scheduler/jobs/job_table.hpp"
#include "core/scheduler/nodes/allocator.hpp"
#include "core/scheduler/queues/wait_queue.hpp"

namespace berth::core {

/// What scheduling decisions and their explanations are made from. Nothing can be changed through
/// it.
struct ClusterView {
  const Now& now;
  const ClusterState& cluster;
  const JobTable& jobs;
  const NodeTable& nodes;
  const Shares& shares;
  const Allocator& allocator;
  const WaitQueue& queue;

  [[nodiscard]] const SharingSettings& settings() const { return shares.settings(); }
  [[nodiscard]] const Reservations& reservations() const { return allocator.reservations(); }

  /// What is free on the node if these reservations are ignored.
  [[nodiscard]] Room room_ignoring(const NodeEntry& node, const auto& serials) const {
    Room room = node.capacity.room();
    for (const std::uint64_t serial : serials) {
      if (node.reservations.contains(serial))
        room.give(reservations().at(serial).set_aside_on(node.name()));
    }
    return room;
  }
};

}  // namespace berth::core
