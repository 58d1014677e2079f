#pragma once

#include "config/job_draft.hpp"
#include "proto/wire.pb.h"
#include "tools/berth/commands.hpp"

namespace berth::tools {

/// The job that the caller's surroundings, the file and the flags describe, with its staged files.
/// It tells the notices and warnings.
core::Result<pb::Submit> prepare(const JobOptions& options, config::JobDraft& draft);

}  // namespace berth::tools
