#pragma once

#include <compare>
#include <cstdint>
#include <set>

namespace berth {

/// How the kernel names the device behind a device file.
struct DeviceNumber {
  bool block = false;
  std::uint32_t major_number = 0;
  std::uint32_t minor_number = 0;

  auto operator<=>(const DeviceNumber&) const = default;
};

/// What one container may open. `allowed` wins over both kinds of denial, and a device that is
/// not named at all, such as /dev/null, stays open.
struct DeviceRules {
  std::set<DeviceNumber> allowed;
  std::set<DeviceNumber> denied;
  std::set<std::uint32_t> denied_majors;  ///< These are majors of character devices.

  auto operator<=>(const DeviceRules&) const = default;
};

}  // namespace berth
