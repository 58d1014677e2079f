#pragma once

// The arithmetic of a pb::JobStatus: how tasks are counted, and what the counts make of the job.

#include <cstdint>
#include <string>

#include "core/model/step.hpp"
#include "core/scheduler/jobs/end_reason.hpp"

namespace berth::core {

/// The status of a job that has just been submitted.
pb::JobStatus first_status(const pb::JobRecord& record);

/// What a task becomes if it ends with this result.
pb::State state_after(const pb::ContainerResult& result, bool cancelled);

/// Whether the job is a pool that still takes tasks.
bool takes_tasks(const pb::JobSpec& spec, const pb::JobStatus& status);

/// Whether any task of the group has had an attempt.
bool has_begun(const pb::GroupProgress& progress);

/// Notes that the task at this position in its group has a record.
void mark_opened(pb::GroupProgress& progress, std::uint32_t position);

/// The number of the group's tasks that have had no attempt and still may have one.
std::uint32_t unopened_tasks(const pb::JobSpec& spec, const pb::JobStatus& status,
                             std::uint32_t group);

/// Marks the group as abandoned, and counts its unopened tasks as cancelled. Returns false, and
/// does nothing, if the group is abandoned already or the job is cancelled.
bool abandon_unopened_tasks(const pb::JobSpec& spec, pb::JobStatus& status, std::uint32_t group,
                            const EndReason& reason);

/// Adds the task to the count of its present state, or takes it out.
void count_task(pb::JobStatus& status, const pb::Task& task);
void uncount_task(pb::JobStatus& status, const pb::Task& task);

/// Works out the job's state from its counts. A pool counts as running while it has executors.
void derive_state(const pb::JobSpec& spec, pb::JobStatus& status, bool has_executors, Now now);

}  // namespace berth::core
