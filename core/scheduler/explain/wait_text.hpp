#pragma once

#include <string>
#include <vector>

#include "core/scheduler/explain/wait_reason.hpp"

namespace berth::core {

// All the words for why a job waits.

/// As the job's owner and admins are told.
std::string describe(const WaitReason& reason, const SharingSettings& settings);

/// As other users are told, who must not learn of the job's images or paths.
std::string describe_publicly(const WaitReason& reason, const pb::JobSpec& spec,
                              const SharingSettings& settings);

std::string describe(const Limit& limit, const SharingSettings& settings);

/// "node-1", or "node-1 (and 2 more)". There must be one.
std::string first_of(const std::vector<std::string>& names);

}  // namespace berth::core
