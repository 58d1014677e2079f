#pragma once

#include <cstdint>
#include <string>

namespace berth::native {

/// Whether an ordinary user could still write this much in `folder`, and make some files there.
bool has_room(const std::string& folder, std::uint64_t bytes);

/// The room that an ordinary user has left there. It is the largest number where there is no limit.
std::int64_t free_bytes(const std::string& folder);

/// Like `has_room`, for this process, by trying it. That also meets quotas and root's reserve.
bool can_allocate(const std::string& folder, std::uint64_t bytes);

}  // namespace berth::native
