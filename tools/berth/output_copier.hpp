#pragma once

#include <cstdint>

#include "client/client.hpp"

namespace berth::tools {

enum class Copied : std::uint8_t { all, reader_gone };

/// Copies what each attempt at a task wrote to this process's two streams, in the order of the
/// attempts. It asks by byte offset, so a restart of a daemon loses and repeats nothing.
client::Result<Copied> copy_output(client::Client& client, pb::ContainerRef task, bool follow);

}  // namespace berth::tools
