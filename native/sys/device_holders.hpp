#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "native/cgroup/device_filter.hpp"

namespace berth::native {

/// The number of the device file at `path`, if it is one.
std::optional<DeviceNumber> device_number_at(const std::string& path);

struct DeviceHolder {
  pid_t pid = 0;
  std::string program;
  DeviceNumber number;
};

/// The processes that have one of these devices open, as far as the caller may see. One that has
/// only mapped a device, and closed it, is not found.
std::vector<DeviceHolder> find_holders(const std::set<DeviceNumber>& numbers);

/// Whether the kernel denies a process in this cgroup both reading and writing the device at
/// `path`. A child joins the cgroup for an instant to ask; the device is not opened.
bool is_denied_in(const std::string& cgroup, const std::string& path);

}  // namespace berth::native
