#include "devices/static/static_plugin.hpp"

#include "devices/device_file.hpp"

namespace berth::devices {

pb::Discovery StaticPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  if (!request.captured_report().empty()) {
    found.set_error("it reads a node's configuration, not a captured report; use --config");
    return found;
  }
  *found.mutable_exclusive_majors() = request.exclusive_majors();
  *found.mutable_devices() = request.listed();
  for (auto& device : *found.mutable_devices()) {
    check_files(device);
    if (!device.files().empty() && device.files(0).has_number()) {
      device.set_minor_number(device.files(0).number().minor_number());
    }
  }
  return found;
}

}  // namespace berth::devices
