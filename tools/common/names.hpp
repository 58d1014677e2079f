#pragma once

// How users, times and shares are written for people.

#include <cstdint>
#include <string>

#include "core/views/viewer.hpp"

namespace berth::tools {

/// The account's name, or else the number.
std::string user_name(std::uint32_t uid);
std::string user_name(const pb::User& user);

using views::local_time;

/// "gpu0", or "gpu0 (0.25)" for less than the whole.
std::string with_share(const std::string& what, std::int64_t share);

}  // namespace berth::tools
