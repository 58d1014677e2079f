#pragma once

#include <csignal>
#include <cstdint>

#include "client/include/berth/client.hpp"

namespace berth::tools {

/// A shell reports this code for a writer whose reader has gone.
inline constexpr int kExitBrokenPipe = 128 + SIGPIPE;

enum class Copied : std::uint8_t { all, incomplete, reader_gone };

/// Copies what each attempt at a task wrote to this process's two streams, in the order of the
/// attempts. With a `prefix` it writes whole lines that begin with that, and several threads may do
/// so at once. It says on standard error what the nodes have not kept. For an attached reader, only
/// a loss in the last attempt makes the copy incomplete.
Result<Copied> copy_output(Client& client, JobId job, LogRequest task,
                           const std::string& prefix = {});

/// Copies the output of a process. Returns its exit code, unless its task ended first.
Result<std::optional<int>> copy_output(Process& process);

}  // namespace berth::tools
