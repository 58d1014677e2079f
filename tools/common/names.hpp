#pragma once

// How users, times and shares are written for people.

#include <cstdint>
#include <string>

#include "core/views/viewer.hpp"

namespace berth::tools {

/// Returns the account's name, or else the number.
std::string user_name(std::uint32_t uid);
std::string user_name(const pb::User& user);

using views::local_time;

/// Returns the clock and the accounts of this host, for the functions of core/views/.
views::Viewer this_host();

/// Quotes the word as it would be typed into a shell.
std::string shell_word(const std::string& word);

/// Returns "gpu0" for a whole device, and "gpu0 (0.25)" for a share.
std::string with_share(const std::string& what, std::int64_t share);

}  // namespace berth::tools
