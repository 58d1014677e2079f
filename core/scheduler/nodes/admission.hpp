#pragma once

#include <optional>

#include "core/scheduler/cluster_state.hpp"
#include "core/scheduler/jobs/job_table.hpp"
#include "core/scheduler/nodes/node_table.hpp"

namespace berth::core {

/// The answer to a hello from a node that may not join, if it may not.
std::optional<pb::Envelope> refuse_hello(const Caller& caller, const pb::Envelope& envelope,
                                         const ClusterState& cluster, const NodeTable& nodes,
                                         const JobTable& jobs);

std::size_t open_attempts_on(const NodeEntry& node, const JobTable& jobs);

}  // namespace berth::core
