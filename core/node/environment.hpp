#pragma once

#include <string>
#include <vector>

#include "core/node/inventory.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// The submitter's environment with Berth's and the vendors' variables set over it. A vendor's
/// variable lists the container's own devices: by their numbers if `machine` isolates them, as
/// `number_cards` describes, and otherwise by their addresses. It is empty for a container that has
/// no device of that kind. It is unset for one that has another vendor's, since AMD's runtime obeys
/// NVIDIA's variable too.
std::vector<std::string> job_environment(const pb::Launch& launch, const Inventory& inventory,
                                         const pb::NodeStatus& machine = {});

}  // namespace berth::core
