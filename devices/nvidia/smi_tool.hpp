#pragma once

#include "devices/nvidia/survey.hpp"
#include "devices/plugin.hpp"

namespace berth::devices::nvidia {

/// `configured` is the program, its folder or empty. The result is empty if there is none.
std::string find_smi(const std::string& configured);

/// From the output of `nvidia-smi -x -q` alone.
Expected<Survey> survey_report(std::string_view xml);

/// Runs nvidia-smi. Where a lost card spoils its report, it is asked about each of `known` alone.
Expected<Survey> survey_with_smi(const pb::Discover& request, const Survey& known);

/// Has no cards if the tool cannot tell.
Wiring wiring_with_smi(const pb::Discover& request);

}  // namespace berth::devices::nvidia
