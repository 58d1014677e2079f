#include "devices/nvidia/nvidia_plugin.hpp"

#include <chrono>
#include <cstdlib>

#include "core/text.hpp"
#include "devices/device_file.hpp"
#include "devices/nvidia/smi_report.hpp"
#include "native/spawn.hpp"

namespace berth::devices {
namespace {

constexpr std::uint32_t kNvidiaMajor = 195;
constexpr std::uint32_t kControlMinor = 255;
constexpr std::uint32_t kModesetMinor = 254;
constexpr std::chrono::seconds kToolTimeLimit(20);
constexpr std::size_t kMaxQuotedBytes = 300;

std::string find_tool(const char* name) {
  const char* path = std::getenv("PATH");
  const auto folders =
      fmt::format("{}:/usr/bin:/usr/local/nvidia/bin", path != nullptr ? path : "");
  for (const auto folder : native::split(folders, ':')) {
    auto candidate = native::join(std::string(folder), name);
    if (folder.starts_with('/') && ::access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return {};
}

core::Result<std::string> run_smi(const pb::Discover& request) {
  const std::string tool = request.tool().empty() ? find_tool("nvidia-smi") : request.tool();
  if (tool.empty()) {
    return core::fail("nvidia-smi is not on PATH; install the driver, or set plugins.nvidia.tool");
  }
  auto ran = native::run_command({tool, "-x", "-q"}, kToolTimeLimit);
  if (!ran) return tl::unexpected(ran.error());
  // One card in trouble makes the tool fail although it reports on the others.
  if (ran->exit_code == 0 || parse_smi_report(ran->out)) return std::move(ran->out);
  return core::fail("{} exited with {}: {}", tool, ran->exit_code,
                    core::trim((ran->err + ran->out).substr(0, kMaxQuotedBytes)));
}

/// CUDA makes /dev/nvidia-uvm on first use through a setuid helper, which a job may not run.
void provide_uvm() {
  const std::string helper = find_tool("nvidia-modprobe");
  if (!helper.empty() && ::access("/dev/nvidia-uvm", F_OK) != 0) {
    native::run_command({helper, "-u", "-c=0"}, kToolTimeLimit);
  }
}

/// The driver owns its whole major, so a card that the tool does not list is denied too.
void add_driver_nodes(const std::string& folder, pb::Discovery& found) {
  pb::DeviceFile control;
  control.set_path(folder + "/nvidiactl");
  const auto major_number = look_up_number(control) && control.has_number()
                                ? control.number().major_number()
                                : kNvidiaMajor;
  found.add_exclusive_majors(major_number);
  for (const auto minor_number : {kControlMinor, kModesetMinor}) {
    auto& shared = *found.add_shared_nodes();
    shared.set_major_number(major_number);
    shared.set_minor_number(minor_number);
  }
}

}  // namespace

bool NvidiaPlugin::is_present() {
  return ::access("/dev/nvidiactl", F_OK) == 0 || !find_tool("nvidia-smi").empty();
}

pb::Discovery NvidiaPlugin::discover(const pb::Discover& request) {
  const bool captured = !request.captured_report().empty();
  const std::string folder = request.device_dir().empty() ? "/dev" : request.device_dir();
  auto devices = (captured ? native::read_file(request.captured_report()) : run_smi(request))
                     .and_then(parse_smi_report);
  pb::Discovery found;
  add_driver_nodes(folder, found);
  if (!devices) {
    found.set_error(devices.error());
    return found;
  }
  if (!captured && request.device_dir().empty() && !devices->empty()) provide_uvm();
  for (auto& device : *devices) {
    if (device.has_minor_number()) {
      device.add_files()->set_path(fmt::format("{}/nvidia{}", folder, device.minor_number()));
    }
    if (!captured) check_files(device);
    *found.add_devices() = std::move(device);
  }
  return found;
}

}  // namespace berth::devices
