#include "devices/device_file.hpp"

#include <unistd.h>

#include <algorithm>

#include "core/node/inventory.hpp"
#include "native/sys/device_holders.hpp"
#include "native/sys/files.hpp"

namespace berth::devices {

std::vector<std::string> sorted_names(const std::string& folder) {
  auto names = native::list_folder(folder);
  std::ranges::sort(names);
  return names;
}

Expected<> look_up_number(pb::DeviceFile& file) {
  file.clear_number();
  if (::access(file.path().c_str(), F_OK) != 0) return native::cannot("find", file.path());
  if (const auto number = native::device_number_at(file.path())) {
    file.mutable_number()->set_block(number->block);
    file.mutable_number()->set_major_number(number->major_number);
    file.mutable_number()->set_minor_number(number->minor_number);
  }
  return {};
}

void check_files(pb::FoundDevice& device) {
  for (auto& file : *device.mutable_files()) {
    if (const auto found = look_up_number(file); !found) {
      device.set_reason(found.error().message);
    } else if (!file.has_number() && !device.stand_in()) {
      device.set_reason(file.path() + " is not a device file");
    }
  }
  device.set_healthy(device.reason().empty());
}

bool has_open(pid_t pid, const pb::KnownDevice& device) {
  const std::string folder = fmt::format("/proc/{}/fd", pid);
  return std::ranges::any_of(native::list_folder(folder), [&](const std::string& name) {
    const auto open = native::device_number_at(native::join(folder, name));
    return open && std::ranges::any_of(device.files(), [&](const pb::DeviceFile& file) {
             return file.has_number() && core::number_of(file.number()) == *open;
           });
  });
}

}  // namespace berth::devices
