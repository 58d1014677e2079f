#pragma once

#include <string>
#include <vector>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "proto/wire.pb.h"

namespace berth::tools {

/// Some tasks of one group.
struct TaskChoice {
  std::uint32_t group = 0;
  IndexRange indices;
};

/// `wanted` is an index, or a name such as worker-1; it and `only_stage` may be empty for all. With
/// `only_begun`, a whole group is cut to the tasks that may have run, and at least its first.
Expected<std::vector<TaskChoice>> choose_tasks(const pb::JobView& job, const std::string& wanted,
                                               const std::string& only_stage, bool only_begun);

}  // namespace berth::tools
