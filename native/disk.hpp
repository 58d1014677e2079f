#pragma once

#include <cstdint>
#include <string>

namespace berth::native {

/// Whether an ordinary user could still write this much in `folder`, and make some files there.
bool has_room(const std::string& folder, std::uint64_t bytes);

/// The same for this process, by trying it. That also meets quotas and root's reserve.
bool can_allocate(const std::string& folder, std::uint64_t bytes);

}  // namespace berth::native
