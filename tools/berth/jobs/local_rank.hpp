#pragma once

#include <optional>
#include <string>

#include "proto/model.pb.h"

namespace berth::tools {

/// A PyTorch task with several GPUs gets no LOCAL_RANK, so that its program can start a process for
/// each. A program that leaves this to a launcher and is run without one would then fail or, with
/// accelerate, train alone. So this reads the scripts that the command names, and sets the variable
/// for such a program. It returns what the submitter is to be told.
std::optional<std::string> settle_local_rank(pb::JobSpec& spec);

}  // namespace berth::tools
