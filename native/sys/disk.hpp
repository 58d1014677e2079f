#pragma once

#include <cstdint>
#include <string>

namespace berth::native {

/// Whether an ordinary user could still write this much in `folder`, and make some files there.
bool has_room(const std::string& folder, std::uint64_t bytes);

/// The room that an ordinary user has left there. It is the largest number where there is no limit.
std::int64_t free_bytes(const std::string& folder);

/// Returns whether this process can write this much, by trying it. Unlike `has_room`, it takes
/// quotas and root's reserve into account.
bool can_allocate(const std::string& folder, std::uint64_t bytes);

}  // namespace berth::native
