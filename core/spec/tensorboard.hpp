#pragma once

// TensorBoard has no login, so it is served under a secret path. The path is a variable of its
// role, which only the job's owner and admins are shown.

#include <string>
#include <string_view>

#include "proto/model.pb.h"

namespace berth::core {

/// A shell script that serves the runs in `logdir`, which is not quoted.
std::string tensorboard_script(std::string_view logdir);

/// Sets the path, over any that was given, if the job's TensorBoard has a command that uses one.
/// `secret` is random, and plain enough for a URL.
void set_tensorboard_secret(pb::JobSpec& spec, std::string_view secret);

/// "/SECRET", or empty if the job has none or its environment is not shown.
std::string tensorboard_path(const pb::JobSpec& spec);

}  // namespace berth::core
