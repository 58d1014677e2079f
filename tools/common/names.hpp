#pragma once

// How users, times and shares are written for people.

#include <cstdint>
#include <string>

#include "proto/model.pb.h"

namespace berth::tools {

/// The account's name, or else the number.
std::string user_name(std::uint32_t uid);
std::string user_name(const pb::User& user);

/// Empty for 0.
std::string local_time(std::int64_t wall_ms);

/// "gpu0", or "gpu0 (0.25)" for less than the whole.
std::string with_share(const std::string& what, std::int64_t share);

}  // namespace berth::tools
