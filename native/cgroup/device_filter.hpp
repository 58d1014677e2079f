#pragma once

#include <memory>
#include <string>

#include "base/device_rules.hpp"
#include "native/sys/errors.hpp"

namespace berth::native {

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
