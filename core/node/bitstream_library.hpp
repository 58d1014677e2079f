#pragma once

#include <span>
#include <string>

#include "base/failure.hpp"

namespace berth::core {

/// Gives the ending of the bitstreams for a plugin's cards, such as ".aocx". It is empty if any
/// file may be one.
std::string bitstream_suffix(const std::string& plugin);

/// Finds the file that an id means among a library's `names`. The id is the file's name, with or
/// without its suffix and in any case of letters. The result is empty if no file matches, and a
/// failure if several match equally well.
Expected<std::string> find_bitstream(const std::string& id, const std::string& suffix,
                                     std::span<const std::string> names);

}  // namespace berth::core
