#pragma once

// What a job takes over from the process that submits it.

#include <string>

#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// If the job was submitted from inside a task, removes the inherited variables that Berth set for
/// that task. Those that were set for the job itself stay, whatever their names.
void drop_submitting_tasks_variables(pb::JobSpec& spec);

/// Once the images are settled, shortens `inherited` to the names that still matter: without an
/// image, those that describe a host. A waiting job then takes less memory.
void drop_needless_inherited_names(pb::JobSpec& spec);

Expected<> check_limits(const pb::JobSpec& spec);

/// The program that is to run a script for the group. It is /bin/sh, unless the group gets an
/// exported function or a variable such as `a.b`, which only bash is sure to pass on.
std::string shell_for(const pb::JobSpec& spec, const pb::GroupSpec& group);

}  // namespace berth::core
