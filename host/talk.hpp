#pragma once

// Input and further commands, between the wire and a shim's control socket.

#include <optional>
#include <string>

#include "native/container/container_files.hpp"
#include "proto/wire.pb.h"

namespace berth::host {

native::InputWish to_native(const pb::Console& console);

/// The line for a SendInput or an Exec.
std::string talk_line(std::int64_t id, const pb::Envelope& request);

/// If the line answers a "talk": its id, and the answer for the client.
std::optional<std::pair<std::int64_t, pb::Envelope>> parse_talk_answer(std::string_view line);

pb::Envelope input_taken(bool ended);

}  // namespace berth::host
