#pragma once

#include "config/job/job_draft.hpp"
#include "proto/wire.pb.h"
#include "tools/berth/commands.hpp"

namespace berth::tools {

/// The job that the caller's surroundings, the file and the flags describe, with its staged files.
/// It tells the notices and warnings.
Expected<pb::Submit> prepare(const JobOptions& options, config::JobDraft& draft);

/// Refuses a job that is to be queued if standard input can only be meant for it, since it would
/// never get that.
Expected<> check_no_input(const JobOptions& options);

/// Whether data waits in a pipe, which may be meant for the job or for a loop around the command.
/// It neither reads nor waits.
bool has_unread_input(const JobOptions& options);

}  // namespace berth::tools
