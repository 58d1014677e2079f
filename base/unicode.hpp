#pragma once

// UTF-8 as a terminal treats it.

#include <cstddef>
#include <string>
#include <string_view>

namespace berth {

/// The text with `\xNN` for each byte that is not UTF-8, and `\uXXXX` for each character from DEL
/// on that steers a terminal, breaks a line or reorders text. ASCII's other controls stay, so valid
/// JSON stays valid and keeps its meaning.
std::string escape_unicode(std::string_view text);

/// How many columns the text takes, if it is free of controls.
std::size_t width_of(std::string_view text);

/// The longest beginning that fits into `columns`. A character keeps its combining marks.
std::string_view first_columns(std::string_view text, std::size_t columns);

}  // namespace berth
