#pragma once

#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "devices/nvidia/survey.hpp"

namespace berth::devices {

/// The GPUs in the output of `nvidia-smi -x -q`, in its order and without their device files.
/// Figures that the report lacks or gives as N/A are left unset. A GPU with no UUID or no minor
/// number cannot be handed out, and comes back unhealthy.
Expected<std::vector<pb::FoundDevice>> parse_smi_report(std::string_view xml);

/// The MIG instances in the same output, which has neither their UUIDs nor their profiles.
std::vector<nvidia::MigInstance> parse_smi_instances(std::string_view xml);

}  // namespace berth::devices
