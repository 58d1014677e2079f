#pragma once

// The variables by which each framework's processes find each other. To a framework, a task is a
// node whose cards count from 0, since the node lists only the task's own as visible.

#include <array>
#include <span>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::core {

inline constexpr const char* kTensorFlow = "tensorflow";
inline constexpr const char* kPyTorch = "pytorch";
inline constexpr const char* kJax = "jax";
inline constexpr std::array kFrameworks{kTensorFlow, kPyTorch, kJax};

/// Whether it is one of kFrameworks, and has parameter servers if the job does.
Expected<> check_framework(std::string_view name, bool with_servers = false);

/// For the task `own` among `members`, which begin with the chief. Each is NAME=VALUE.
std::vector<std::string> framework_variables(const pb::JobSpec& spec, const pb::Assignment& own,
                                             std::span<const pb::Assignment* const> members);

/// Whether a training job sets a variable of this name for its framework.
bool is_framework_variable(std::string_view name);

/// What the submitter of a training job has to know about its ranks.
std::vector<std::string> training_notices(const pb::JobSpec& spec);

}  // namespace berth::core
