#pragma once

#include <string>
#include <vector>

#include "core/node/inventory.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// The submitter's environment with Berth's and the vendors' variables set over it. A vendor's
/// variable is empty for a container that has none of its devices.
std::vector<std::string> job_environment(const pb::Launch& launch, const Inventory& inventory);

}  // namespace berth::core
