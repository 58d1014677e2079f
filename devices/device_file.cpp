#include "devices/device_file.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "native/result.hpp"

namespace berth::devices {

core::Result<> look_up_number(pb::DeviceFile& file) {
  file.clear_number();
  struct stat info {};
  if (::stat(file.path().c_str(), &info) != 0) return native::cannot("find", file.path());
  if (S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode)) {
    file.mutable_number()->set_block(S_ISBLK(info.st_mode));
    file.mutable_number()->set_major_number(major(info.st_rdev));
    file.mutable_number()->set_minor_number(minor(info.st_rdev));
  }
  return {};
}

void check_files(pb::Device& device) {
  for (auto& file : *device.mutable_files()) {
    if (const auto found = look_up_number(file); !found) {
      device.set_reason(found.error());
    } else if (!file.has_number() && !device.stand_in()) {
      device.set_reason(file.path() + " is not a device file");
    }
  }
  device.set_healthy(device.reason().empty());
}

}  // namespace berth::devices
