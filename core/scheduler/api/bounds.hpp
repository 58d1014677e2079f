#pragma once

// Bounds the numbers that peers send, so that no sum, product or quotient of them can overflow.
// Those of a job are for `normalize`.

#include "base/failure.hpp"
#include "core/model/room.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// In the year 2248, which still fits a count of nanoseconds.
inline constexpr std::int64_t kLastTime = std::int64_t{1} << 43;

/// For a client's request.
Expected<> check_bounds(const pb::Envelope& request);

/// For a node's message, which is mended and not refused: a wrong clock or a damaged record must
/// not keep a node and its other containers out of the cluster.
void force_into_bounds(pb::Envelope& message);

/// What a reported container counts for on its node. That is all that it claims, unless the node's
/// containers together would hold more beyond its size than any node has.
pb::Assignment bounded_by(const Room& node, pb::Assignment reported);

/// Whether a report is of a container at all. A node never runs an executor.
bool is_of_container(const pb::ContainerReport& report);

}  // namespace berth::core
