#pragma once

#include <optional>
#include <string>

namespace berth::native {

/// The first folder, link or file on the way to `path`, itself included, that a user other than
/// root can change. Links are followed, and what does not exist yet is passed over. A sticky folder
/// such as /tmp is safe to pass through, but not as the end: anybody can add a file to it.
std::optional<std::string> changeable_by_others(const std::string& path);

}  // namespace berth::native
