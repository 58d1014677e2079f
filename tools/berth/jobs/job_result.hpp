#pragma once

// How the end of a job becomes the exit code of `berth run`, `wait` and `submit --wait`.

#include "client/include/berth/client.hpp"

namespace berth::tools {

/// The exit code for when Berth has failed, or the job has no exit code of its own.
inline constexpr int kExitNoJobCode = 125;

/// Waits for the job's end, says what its exit code leaves unsaid, and returns the code to exit
/// with. An `attached` caller has read all of the output, so it is not told of a part that the node
/// has not kept.
int await_exit_code(Client& client, JobId job, bool attached = false);

}  // namespace berth::tools
