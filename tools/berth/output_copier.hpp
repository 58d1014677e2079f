#pragma once

#include <csignal>
#include <cstdint>

#include "client/client.hpp"

namespace berth::tools {

/// As a shell reports a writer whose reader has gone.
inline constexpr int kExitBrokenPipe = 128 + SIGPIPE;

enum class Copied : std::uint8_t { all, reader_gone };

/// Copies what each attempt at a task wrote to this process's two streams, in the order of the
/// attempts. It asks by byte offset, so a restart of a daemon loses and repeats nothing. With a
/// `prefix` it writes whole lines that begin with that, and several threads may do so at once.
client::Result<Copied> copy_output(client::Client& client, pb::ContainerRef task, bool follow,
                                   const std::string& prefix = {});

/// The same for the session that `request` names. Returns its exit code, unless its container ended
/// first.
client::Result<std::optional<int>> copy_session(client::Client& client, pb::ReadOutput request);

}  // namespace berth::tools
