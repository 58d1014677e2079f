#pragma once

// The two encodings of HTTP that Boost.Beast leaves to its user.

#include <optional>
#include <string>
#include <string_view>

#include "http/message.hpp"

namespace berth::http {

/// Fills in the request's path and query from a target such as `/jobs?name=a%20b`.
void decode_target(std::string_view target, Request& request);

/// Compresses the bytes in the gzip format. Returns nothing if memory is short.
std::optional<std::string> gzip(std::string_view bytes);

}  // namespace berth::http
