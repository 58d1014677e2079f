#pragma once

#include <span>
#include <string>
#include <string_view>

namespace berth {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

/// Shows control characters as escapes, so that a user's text cannot steer a terminal or forge a
/// line in a log.
std::string printable(std::string_view text);

/// True for 1 to 128 letters, digits and `-_.:` that begin with a letter or a digit. Such a name
/// is safe in a path, a comma-separated list and a table.
bool is_plain_name(std::string_view text);
inline constexpr std::string_view kPlainNameRule =
    "use up to 128 letters, digits and '-_.:', beginning with a letter or a digit";

/// The candidate that takes the fewest edits to reach from `word`. Empty if there are none.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

}  // namespace berth
