#pragma once

#include <cstdint>
#include <optional>

#include "base/amounts.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// What a node does about a task that takes more of a device's memory than its share.
enum class LimitPolicy : std::uint8_t { enforce, warn, off };

/// The bytes of the device's memory that go with a share of it. A whole device has no limit, and
/// neither has one whose size is unknown.
inline std::optional<std::int64_t> memory_of_share(const pb::KnownDevice& device,
                                                   std::int64_t share) {
  if (share >= kWhole || device.memory_mib() <= 0) return std::nullopt;
  return device.memory_mib() * kMiB * share / kWhole;
}

}  // namespace berth::core
