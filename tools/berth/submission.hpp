#pragma once

#include "config/job_draft.hpp"
#include "proto/wire.pb.h"
#include "tools/berth/commands.hpp"

namespace berth::tools {

/// The job that the caller's surroundings, the file and the flags describe, with its staged files.
/// It tells the notices and warnings.
core::Result<pb::Submit> prepare(const JobOptions& options, config::JobDraft& draft);

/// Refuses a job that is to be queued if a file was redirected to it, which it would never get.
core::Result<> check_no_input(const JobOptions& options);

}  // namespace berth::tools
