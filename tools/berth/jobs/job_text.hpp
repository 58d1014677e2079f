#pragma once

// The phrases about a job that several commands print.

#include <string>
#include <string_view>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "proto/wire.pb.h"

namespace berth::tools {

/// Returns a sentence such as "job 12 failed: exited with code 3".
std::string outcome_sentence(const pb::JobStatus& status);
std::string outcome_sentence(const JobInfo& job);

/// These two continue a sentence that begins with "job 12" or "it". The first asks the job's nodes
/// whether they still have the files.
std::string files_sentence(client::Protocol& scheduler, std::uint64_t job);
inline constexpr std::string_view kCutSentence = "wrote output of which its node has not kept all";

}  // namespace berth::tools
