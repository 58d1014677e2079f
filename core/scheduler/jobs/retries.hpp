#pragma once

// When a task gets another attempt.

#include <string>

#include "core/scheduler/jobs/job_state.hpp"

namespace berth::core {

/// Whether the attempt may have read standard input that cannot be sent again.
bool has_spent_input(const pb::JobStatus& status, const pb::Attempt& attempt);

/// For a closed task whose last attempt did not succeed. An eviction or a node's refusal uses up
/// no retry, and the members of a gang share theirs.
bool deserves_retry(const JobState& job, const pb::Task& task);

/// Has the task wait for its next attempt, with `cause` as what ended the last one.
void retry(JobState& job, const pb::Task& task, const std::string& cause, Writes& writes);

}  // namespace berth::core
