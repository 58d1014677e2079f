#pragma once

#include <sys/types.h>

#include "base/failure.hpp"
#include "proto/plugin.pb.h"

namespace berth::devices {

/// This major and those below it are the kernel's own, and serve many drivers.
inline constexpr std::uint32_t kMiscMajor = 10;

std::vector<std::string> sorted_names(const std::string& folder);

/// Fills in the number of the device file as it is now, following links.
Expected<> look_up_number(pb::DeviceFile& file);

/// Looks up all the device's files. It is healthy if each is a device file; a stand-in's may also
/// be plain files.
void check_files(pb::FoundDevice& device);

/// Whether the process has one of the device's files open, as far as the caller may see.
bool has_open(pid_t pid, const pb::KnownDevice& device);

}  // namespace berth::devices
