// The cards on the PCI bus, their drivers, and what the plugins make of them.

#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth/doctor/findings.hpp"
#include "tools/common/json.hpp"

namespace berth::tools::doctor {
namespace {

constexpr std::chrono::minutes kDiscoveryTimeLimit(2);

struct Vendor {
  std::string_view id;
  /// The beginnings of the PCI classes, or else the device ids, that mark its accelerators.
  std::vector<std::string_view> classes;
  std::vector<std::string_view> devices;
  std::string_view card;
  std::string plugin;
  std::vector<std::string_view> drivers;  ///< Empty: each board has its own.
  std::string_view driver_remedy;
  std::string_view tool_remedy;
};

const std::vector<Vendor>& vendors() {
  constexpr std::string_view kBoardDriver = "install the board's driver with 'aocl install'";
  constexpr std::string_view kAocl = "install Intel's FPGA runtime, with 'aocl' on the node's PATH";
  static const std::vector<Vendor> all{
      {"0x10de",
       {"0x03"},
       {},
       "NVIDIA GPU",
       "nvidia",
       {"nvidia"},
       "install NVIDIA's driver (nvidia-driver), blacklist nouveau, and reboot",
       "install nvidia-smi and libnvidia-ml1 of the driver's version"},
      {"0x1002",
       {"0x03", "0x12"},
       {},
       "AMD GPU",
       "amd",
       {"amdgpu"},
       "install firmware-amd-graphics, and run 'modprobe amdgpu'",
       "use a kernel whose amdgpu provides /dev/kfd"},
      {"0x10ee",
       {"0x"},
       {},
       "Xilinx FPGA",
       "xrt",
       {},
       "install XRT, whose drivers are xocl and xclmgmt",
       "install XRT, with 'xrt-smi' or 'xbutil' on the node's PATH"},
      {"0x1172", {"0x"}, {}, "Intel FPGA", "intel-fpga", {}, kBoardDriver, kAocl},
      {"0x8086",
       {},
       {"0x09c4", "0x0b2b", "0xbcce"},
       "Intel FPGA",
       "intel-fpga",
       {},
       kBoardDriver,
       kAocl},
  };
  return all;
}

std::string sys_dir_of(const config::NodeConfig& config) {
  for (const auto& plugin : config.plugins.value_or(std::vector<config::PluginConfig>())) {
    if (!plugin.request.folders().sys().empty()) return plugin.request.folders().sys();
  }
  return "/sys";
}

const Vendor* vendor_of(const std::string& card) {
  const auto read = [&](const char* name) {
    return std::string(trim(native::read_file(native::join(card, name)).value_or("")));
  };
  const auto vendor = std::ranges::find(vendors(), read("vendor"), &Vendor::id);
  if (vendor == vendors().end()) return nullptr;
  const auto is_of = [&](std::string_view kind) { return read("class").starts_with(kind); };
  return std::ranges::any_of(vendor->classes, is_of) ||
                 std::ranges::count(vendor->devices, read("device")) > 0
             ? &*vendor
             : nullptr;
}

/// Returns the vendors that have a card with its driver.
std::set<const Vendor*> check_drivers(const std::string& sys_dir, Findings& findings) {
  const std::string bus = sys_dir + "/bus/pci/devices";
  auto addresses = native::list_folder(bus);
  std::ranges::sort(addresses);
  std::map<std::pair<const Vendor*, std::string>, std::vector<std::string>> by_driver;
  for (const auto& address : addresses) {
    const std::string card = native::join(bus, address);
    std::error_code ignored;
    if (const Vendor* vendor = vendor_of(card)) {
      by_driver[{vendor, std::filesystem::read_symlink(card + "/driver", ignored).filename()}]
          .push_back(address);
    }
  }
  if (by_driver.empty())
    findings.push_back({"drivers", Status::ok, "no GPU or FPGA that needs one is on the PCI bus"});
  std::set<const Vendor*> driven;
  for (const auto& [key, cards] : by_driver) {
    const auto& [vendor, driver] = key;
    std::string text = fmt::format("{} at {}: {}", vendor->card, fmt::join(cards, ", "),
                                   driver.empty() ? "no driver" : "driver " + driver);
    if (driver == "vfio-pci") {
      findings.push_back({"drivers", Status::warning, text + ", which is for virtual machines",
                          "to give it to jobs, bind it to its vendor's driver"});
    } else if (driver.empty() ||
               (!vendor->drivers.empty() && std::ranges::count(vendor->drivers, driver) == 0)) {
      findings.push_back({"drivers", Status::failure, text, std::string(vendor->driver_remedy)});
    } else {
      findings.push_back({"drivers", Status::ok, text});
      driven.insert(vendor);
    }
  }
  return driven;
}

/// Returns the plugins that have failed.
std::set<std::string> add_complaints(const Json& plugins, const std::string& command,
                                     Findings& findings) {
  const auto add = [&](Status status, const std::string& text, std::string_view remedy) {
    findings.push_back(
        {"plugins", status, printable(text), fmt::format("{}; '{}' tries again", remedy, command)});
  };
  constexpr std::string_view kAnyRemedy = "correct the plugin's settings or its program";
  std::set<std::string> failed;
  for (const Json& plugin : plugins) {
    const std::string name = plugin.value("name", "");
    if (const std::string error = plugin.value("error", ""); !error.empty()) {
      const auto vendor = std::ranges::find(vendors(), name, &Vendor::plugin);
      add(Status::failure, fmt::format("the {} plugin failed: {}", name, error),
          vendor != vendors().end() ? vendor->tool_remedy : kAnyRemedy);
      failed.insert(name);
    }
    for (const Json& warning : plugin.value("warnings", Json::array()))
      add(Status::warning, warning, kAnyRemedy);
  }
  return failed;
}

/// Returns the plugins that list a device.
std::set<std::string> add_devices(const Json& devices, Findings& findings) {
  std::map<std::string, int> counts;
  std::set<std::string> plugins;
  for (const auto& device : devices) {
    plugins.insert(device.value("plugin", ""));
    if (device["reason"].is_string()) {
      findings.push_back(
          {"plugins", Status::warning,
           fmt::format("{} is not offered: {}", device.value("id", ""), device.value("reason", "")),
           "see to the card, or to the process that holds it; the node notices by itself"});
    } else {
      ++counts[fmt::format("{}{} of the {} plugin",
                           device.value("stand_in", false) ? "stand-in " : "",
                           device.value("kind", ""), device.value("plugin", ""))];
    }
  }
  for (const auto& [what, count] : counts)
    findings.push_back({"plugins", Status::ok, fmt::format("{} {}", count, what)});
  return plugins;
}

}  // namespace

void check_devices(const Node& node, Findings& findings) {
  const auto driven = check_drivers(sys_dir_of(node.config), findings);
  std::vector<std::string> command{native::sibling_program("berth-node"), "discover", "--report"};
  if (!node.file.empty()) command.insert(command.end(), {"--config", node.file});
  const std::string typed =
      "berth-node discover" + (node.file.empty() ? "" : " --config " + node.file);
  const auto ran = native::run_command(command, kDiscoveryTimeLimit);
  const std::size_t before = findings.size();
  const Json report = ran ? Json::parse(ran->out, nullptr, false) : Json();
  if (!report.is_object()) {
    findings.push_back(
        {"plugins", Status::failure,
         ran ? fmt::format("discovery ended with exit code {}{}{}", ran->exit_code,
                           ran->err.empty() ? "" : ": ", printable(trim(ran->err)))
             : ran.error().message,
         fmt::format("run '{} --plugin NAME' for each plugin, and mend that vendor's driver",
                     typed)});
    return;
  }
  const auto failed = add_complaints(report.value("plugins", Json::array()), typed, findings);
  const auto listing = add_devices(report.value("devices", Json::array()), findings);
  for (const Vendor* vendor : driven) {
    if (listing.contains(vendor->plugin) || failed.contains(vendor->plugin)) continue;
    findings.push_back({"plugins", Status::warning,
                        fmt::format("the node offers no {}, although one is there", vendor->card),
                        fmt::format("name {} in 'plugins', if that key is set, and {}",
                                    vendor->plugin, vendor->tool_remedy)});
  }
  if (findings.size() == before)
    findings.push_back({"plugins", Status::ok, "no device was found, so jobs get CPUs only"});
}

}  // namespace berth::tools::doctor
