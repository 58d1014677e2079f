#include "devices/static/static_plugin.hpp"

#include "devices/device_file.hpp"

namespace berth::devices {

pb::Discovery StaticPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  if (!request.captured_report().empty()) {
    found.set_error("it reads a node's configuration, not a captured report; use --config");
    return found;
  }
  *found.mutable_exclusive_majors() = request.static_list().exclusive_majors();
  *found.mutable_devices() = request.static_list().devices();
  for (auto& device : *found.mutable_devices()) {
    check_files(device);
    device.set_programmable(device.stand_in() && device.kind() == "fpga");
    if (!device.files().empty() && device.files(0).has_number()) {
      device.set_minor_number(device.files(0).number().minor_number());
    }
  }
  return found;
}

Expected<Command> StaticPlugin::prepare(const pb::DeviceWork& work) const {
  if (work.action() != pb::DeviceWork::PROGRAM || !work.settings().commands().program().empty())
    return Plugin::prepare(work);
  // It takes a second, as a fast card would, and keeps the bitstream in a file.
  return Command{"sh", "-c", R"(sleep 1 && cp "$0" "$1")", work.bitstream_file(),
                 fmt::format("{}/{}.loaded", work.settings().work_dir(), work.device().id())};
}

}  // namespace berth::devices
