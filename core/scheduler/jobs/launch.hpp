#pragma once

#include "core/scheduler/jobs/job_state.hpp"

namespace berth::core {

/// All that a node needs to start an open attempt, except the staged files. For a member of a gang,
/// all the members must have their attempts.
pb::Launch make_launch(const JobState& job, const pb::Attempt& attempt);

}  // namespace berth::core
