#pragma once

#include <span>
#include <string>

#include "base/failure.hpp"

namespace berth::core {

/// How the images for a plugin's cards end, such as ".aocx". Empty if any file may be one.
std::string image_suffix(const std::string& plugin);

/// The one of a library's file names that an id means: the name itself or the name without its
/// suffix, in any case. Empty if there is none, and an error if that does not decide it.
Expected<std::string> find_image(const std::string& id, const std::string& suffix,
                                 std::span<const std::string> names);

}  // namespace berth::core
