#include "devices/xrt/xrt_plugin.hpp"

#include <filesystem>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "devices/device_file.hpp"
#include "devices/vendor_tool.hpp"
#include "devices/xrt/xclbin.hpp"
#include "devices/xrt/xrt_report.hpp"

namespace berth::devices {
namespace {

using native::join;

constexpr double kMicrowattsPerWatt = 1e6;

/// The first in a folder that begins so; empty if there is none.
std::string name_in(const std::string& folder, std::string_view prefix) {
  for (auto& name : native::list_folder(folder)) {
    if (name.starts_with(prefix)) return std::move(name);
  }
  return {};
}

std::string setting_in(const std::string& folder, std::string_view name) {
  return std::string(trim(native::read_file(join(folder, name)).value_or("")));
}

std::string pci_folder(const pb::Discover& request) {
  return or_default(request.folders().sys(), "/sys") + "/bus/pci/devices";
}

std::string function_of(const pb::DeviceWork& work) {
  return join(pci_folder(work.settings()), work.device().id());
}

/// `configured` is the program, its folder or XRT's.
Expected<std::string> find_xrt_tool(const std::string& configured) {
  if (is_executable(configured)) return configured;
  const char* root = std::getenv("XILINX_XRT");
  std::string folders = "/opt/xilinx/xrt/bin";
  if (root != nullptr && *root != '\0') folders = fmt::format("{}/bin:{}", root, folders);
  for (const char* name : {"xrt-smi", "xbutil"}) {
    if (configured.empty()) {
      if (auto tool = find_tool(name, folders); !tool.empty()) return tool;
      continue;
    }
    for (const auto& folder : {configured, configured + "/bin"}) {
      if (is_executable(join(folder, name))) return join(folder, name);
    }
  }
  if (!configured.empty())
    return fail("plugins.xrt.tool: there is no executable xrt-smi or xbutil at {}", configured);
  return fail(
      "neither xrt-smi nor xbutil is on PATH, under XILINX_XRT or in /opt/xilinx/xrt; install XRT, "
      "or set plugins.xrt.tool");
}

/// A new folder that only this user can enter, removed with all that it holds.
class PrivateFolder {
 public:
  explicit PrivateFolder(const std::string& parent) : path_(parent + "/berth-xrt-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) path_.clear();
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder() {
    std::error_code ignored;
    if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
  }

  /// Empty if it could not be made.
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// The tool writes JSON only to a file. One card in trouble may fail it after it has done so.
Expected<XrtReport> examine(const std::string& tool, const pb::Discover& request) {
  const PrivateFolder folder("/tmp");
  if (folder.path().empty()) return native::cannot("make a folder in", "/tmp");
  const std::string file = join(folder.path(), "examine.json");
  const auto ran =
      run_tool({tool, "examine", "--format", "JSON", "--output", file, "--force"}, request);
  if (!ran) return tl::unexpected(ran.error());
  const auto text = native::read_file(file);
  if (!text) return fail("no report was written; {}", describe_exit(tool, *ran));
  return parse_xrt_report(*text).map_error([&](const Failure& error) {
    return fmt::format("{}; {}", error.message, describe_exit(tool, *ran));
  });
}

/// In /dev/xfpga a management function's files are named like "icap.m45824.0".
bool is_management_name(const std::string& name) {
  return std::ranges::any_of(native::split(name, '.'), [](std::string_view part) {
    return part.starts_with('m') && parse_count(part.substr(1), UINT32_MAX);
  });
}

/// These need no tool to be found. A card's primary DRM node is among them, because it is a second
/// way into the user function.
void add_forbidden_files(const pb::Discover& request, pb::Discovery& found) {
  const std::string devices = or_default(request.folders().dev(), "/dev");
  std::set<std::string> paths;
  for (const auto& name : native::list_folder(devices)) {
    if (name.starts_with("xclmgmt")) paths.insert(join(devices, name));
  }
  for (const auto& name : native::list_folder(devices + "/xfpga")) {
    if (is_management_name(name)) paths.insert(join(devices + "/xfpga", name));
  }
  for (const auto& address : native::list_folder(pci_folder(request))) {
    const std::string function = join(pci_folder(request), address);
    if (!native::exists(function + "/user_pf")) continue;
    if (const auto name = name_in(function + "/drm", "card"); !name.empty())
      paths.insert(join(devices + "/dri", name));
  }
  for (const auto& path : paths) {
    pb::DeviceFile file;
    file.set_path(path);
    if (look_up_number(file) && file.has_number()) *found.add_forbidden_files() = std::move(file);
  }
}

/// A card's management file is thus closed from the moment that it appears, as after a reset.
void add_management_major(pb::Discovery& found) {
  for (const auto& file : found.forbidden_files()) {
    const auto major_number = file.number().major_number();
    if (std::filesystem::path(file.path()).filename().string().starts_with("xclmgmt") &&
        major_number > kMiscMajor) {
      found.add_exclusive_majors(major_number);
      return;
    }
  }
}

/// Returns false if the function has no node, as for a moment while it is reset.
bool add_files(const std::string& function, const std::string& devices, pb::FoundDevice& card) {
  if (const auto render = name_in(function + "/drm", "renderD"); !render.empty()) {
    card.add_files()->set_path(join(devices + "/dri", render));
  } else if (const auto accel = name_in(function + "/accel", "accel"); !accel.empty()) {
    card.add_files()->set_path(join(devices + "/accel", accel));
  } else {
    return false;
  }
  if (!name_in(function, "dma.qdma.u").empty()) {
    const auto path =
        fmt::format("{}/xfpga/dma.qdma.u{}", devices, xrt_instance_of(card.id()).value_or(0));
    // Early releases of the driver do not number a function's engines.
    card.add_files()->set_path(native::exists(path) ? path : path + ".0");
  }
  const std::string own_reason = card.reason();
  check_files(card);
  if (!own_reason.empty()) card.set_reason(own_reason);
  if (card.files(0).has_number()) card.set_minor_number(card.files(0).number().minor_number());
  return true;
}

/// A sensor that the card lacks reads 0.
void add_readings(const std::string& function, pb::FoundDevice& card) {
  if (const auto node = parse_count(setting_in(function, "numa_node"), INT32_MAX))
    card.set_numa_node(static_cast<std::int32_t>(*node));
  card.set_cpu_affinity(setting_in(function, "local_cpulist"));
  const std::string controller = name_in(function, "xmc.");
  if (controller.empty()) return;
  const std::string folder = join(function, controller);
  const auto reading = [&](std::string_view name) {
    return static_cast<double>(parse_count(setting_in(folder, name), INT32_MAX).value_or(0));
  };
  if (const double degrees = reading("xmc_fpga_temp"); degrees > 0)
    card.mutable_telemetry()->set_temperature_celsius(degrees);
  if (const double microwatts = reading("xmc_power"); microwatts > 0)
    card.mutable_telemetry()->set_power_watts(microwatts / kMicrowattsPerWatt);
  if (auto serial = setting_in(folder, "serial_num"); !serial.empty())
    add_attribute(card, "serial", std::move(serial));
}

}  // namespace

bool XrtPlugin::is_present() {
  return find_xrt_tool({}) || !name_in("/dev", "xclmgmt").empty();
}

pb::Discovery XrtPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  const bool captured = !request.captured_report().empty();
  auto report = captured
                    ? native::read_file(request.captured_report()).and_then(parse_xrt_report)
                    : find_xrt_tool(request.xrt().tool()).and_then([&](const std::string& tool) {
                        return examine(tool, request);
                      });
  if (!captured) add_forbidden_files(request, found);
  add_management_major(found);
  if (!report) {
    found.set_error(report.error().message);
    return found;
  }
  for (auto& warning : report->warnings) found.add_warnings(std::move(warning));
  for (auto& card : report->cards) {
    if (!captured) {
      const std::string function = join(pci_folder(request), card.id());
      // Listed with no file, it would lose the number that its owner is allowed and others denied.
      if (!add_files(function, or_default(request.folders().dev(), "/dev"), card)) {
        found.add_warnings(
            fmt::format("{} is left out: it has no node in {}", card.id(), function));
        continue;
      }
      add_readings(function, card);
      card.set_programmable(card.kind() == "fpga");
    }
    *found.add_devices() = std::move(card);
  }
  return found;
}

Expected<Command> XrtPlugin::prepare(const pb::DeviceWork& work) const {
  if (work.action() != pb::DeviceWork::PROGRAM) return Plugin::prepare(work);
  if (const auto function = function_of(work); !native::exists(function))
    return fail("the card is not in {}", function);
  return find_xrt_tool(work.settings().xrt().tool()).map([&](const std::string& tool) {
    return Command{
        tool, "program", "--device", work.device().id(), "--user", work.bitstream_file()};
  });
}

/// The script that XRT installs around its tool may exit with 0 whatever the tool did.
Expected<> XrtPlugin::confirm_bitstream(const pb::DeviceWork& work, const Command& command,
                                        const native::CommandOutput& output) const {
  const auto wanted = xclbin_uuid(work.bitstream_file());
  const std::string held = setting_in(function_of(work), "xclbinuuid");
  const bool holds_it = wanted && held.find(*wanted) != std::string::npos;
  // The UUID alone proves little, since an earlier bitstream may have had the same.
  if (!says(output, "program succeeded") && (!holds_it || says(output, "error")))
    return fail("{} did not load the image: {}", name_of(command), last_words(output));
  // A card with several slots does not show the UUIDs of all of them.
  if (wanted && !holds_it && held.size() == wanted->size()) {
    return fail("after programming, the card holds the image {}, and not {}", held, *wanted);
  }
  return {};
}

}  // namespace berth::devices
