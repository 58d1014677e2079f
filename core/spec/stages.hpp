#pragma once

// The rules for a job's stages, gangs and executors.

#include <string>
#include <vector>

#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// For the tasks of a gang, and for one set of executors.
inline constexpr std::uint32_t kMaxGangSize = 4096;

/// Checks how the groups wait for one another, and which start together.
Expected<> check_stages(const pb::JobSpec& spec);

/// Fills in what tasks in executors and their executors leave out, turns each share into what a
/// task really gets, and checks that every task fits its executor.
Expected<> fit_to_executors(pb::JobSpec& spec);

struct TasksPerExecutor {
  std::int64_t count = 0;
  std::string limited_by;  ///< The CPU wins a tie.
};

TasksPerExecutor tasks_per_executor(const pb::Resources& executor, const pb::Resources& task);

/// For a normalized job: what its shares come to, and what its executors waste.
std::vector<std::string> executor_notices(const pb::JobSpec& spec);

/// The groups that have to succeed before this one starts, as bits.
std::uint64_t predecessors_of(const pb::JobSpec& spec, const pb::GroupSpec& group);

}  // namespace berth::core
