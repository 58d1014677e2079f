#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "native/sys/errors.hpp"

namespace berth::native {

struct DeviceNumber {
  bool block = false;
  std::uint32_t major_number = 0;
  std::uint32_t minor_number = 0;

  auto operator<=>(const DeviceNumber&) const = default;
};

/// `allowed` wins over both kinds of denial; a device that is not named stays open.
struct DeviceRules {
  std::set<DeviceNumber> allowed;
  std::set<DeviceNumber> denied;
  std::set<std::uint32_t> denied_majors;  ///< These are majors of character devices.

  auto operator<=>(const DeviceRules&) const = default;
};

/// Restricts which devices the processes of a cgroup can open.
class DeviceFilter {
 public:
  virtual ~DeviceFilter() = default;

  /// Makes `rules` the cgroup's only rules, with no instant in which a device that both the old
  /// and the new rules deny opens, or one that both allow does not. Returns what was different,
  /// or an empty text if the rules were in force already.
  virtual Expected<std::string> enforce(const std::string& cgroup, const DeviceRules& rules) = 0;

  /// Returns what `enforce` would, and changes nothing.
  virtual Expected<std::string> compare(const std::string& cgroup, const DeviceRules& rules) = 0;
};

/// Makes the filter for cgroup v2. Fails if the kernel does not let this process load device
/// programs.
Expected<std::unique_ptr<DeviceFilter>> make_bpf_filter();

/// Makes the filter that uses the cgroup v1 `devices` controller.
std::unique_ptr<DeviceFilter> make_devices_controller();

/// Where the v1 filter keeps a cgroup's processes for a moment while it rebuilds the cgroup's
/// rules.
inline std::string temporary_cgroup_of(const std::string& cgroup) {
  return cgroup + ".shelter";
}

}  // namespace berth::native
