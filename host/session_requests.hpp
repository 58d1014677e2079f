#pragma once

// Translates clients' input and `exec` requests into lines for a shim's control socket, and the
// shim's answers back.

#include <optional>
#include <string>

#include "native/container/container_files.hpp"
#include "proto/wire.pb.h"

namespace berth::host {

native::InputSpec to_native(const pb::Console& console);

/// Returns the line for a SendInput or an Exec. The shim's answer repeats `id`.
std::string format_request_line(std::int64_t id, const pb::Envelope& request);

/// If the line answers such a request, returns the request's id and the answer for the client.
std::optional<std::pair<std::int64_t, pb::Envelope>> parse_answer_line(std::string_view line);

pb::Envelope input_taken(bool ended);

}  // namespace berth::host
