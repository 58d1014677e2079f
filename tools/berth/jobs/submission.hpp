#pragma once

#include "client/include/berth/protocol.hpp"
#include "config/job/job_draft.hpp"
#include "proto/wire.pb.h"
#include "tools/berth/jobs/job_flags.hpp"

namespace berth::tools {

/// Builds the job from the caller's folder and environment, the job file and the flags, and reads
/// its staged files. It prints the notices and warnings.
Expected<pb::Submit> prepare(const JobOptions& options, config::JobDraft& draft);

/// Returns the message of a refused submission, with the flag that overrides it if there is one.
std::string with_remedy(const client::Error& error);

/// Refuses a job that is to be queued if standard input can only be meant for it, since it would
/// never get that.
Expected<> check_no_input(const JobOptions& options);

/// Whether data waits in a pipe, which may be meant for the job or for a loop around the command.
/// It neither reads nor waits.
bool has_unread_input(const JobOptions& options);

}  // namespace berth::tools
