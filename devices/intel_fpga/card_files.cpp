#include "devices/intel_fpga/card_files.hpp"

#include <charconv>
#include <filesystem>

#include "devices/device_file.hpp"
#include "devices/intel_fpga/aocl_report.hpp"
#include "devices/vendor_tool.hpp"
#include "native/sys/device_holders.hpp"

namespace berth::devices {
namespace {

namespace fs = std::filesystem;
using native::join;

constexpr unsigned kMinorBits = 20;

/// Empty if there is no such file.
fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool is_port(const std::string& name) {
  return name.starts_with("dfl-port.") || name.starts_with("intel-fpga-port.");
}

fs::path port_in_sysfs(const DeviceNumber& number, const pb::Discover& request) {
  const fs::path port =
      resolved(fmt::format("{}/dev/char/{}:{}", or_default(request.folders().sys(), "/sys"),
                           number.major_number, number.minor_number));
  return is_port(port.filename()) ? port : fs::path();
}

/// A card driven through OPAE is named after its port's device number: pac_ee00001 is 238:1.
fs::path port_in_sysfs(std::string_view name, const pb::Discover& request) {
  name.remove_prefix(name.rfind('_') + 1);
  std::uint32_t number = 0;
  const auto read = std::from_chars(name.data(), name.data() + name.size(), number, 16);
  if (read.ec != std::errc() || read.ptr != name.data() + name.size()) return {};
  return port_in_sysfs({false, number >> kMinorBits, number & ((1U << kMinorBits) - 1)}, request);
}

/// The nearest folder above that is a PCI function's.
fs::path function_above(fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (!full_pci_address(folder.filename().native()).empty()) return folder;
  }
  return {};
}

/// Of the card's functions, physical or virtual, that are bound to vfio-pci.
std::set<std::string> vfio_files(const fs::path& function) {
  const std::string slot = function.stem().string() + '.';
  std::vector<fs::path> functions;
  for (const auto& name : native::list_folder(function.parent_path())) {
    if (name.starts_with(slot)) functions.push_back(function.parent_path() / name);
  }
  for (const auto& name : native::list_folder(function)) {
    if (name.starts_with("virtfn")) functions.push_back(function / name);
  }
  std::set<std::string> files;
  for (const auto& folder : functions) {
    const std::string group = resolved(folder / "iommu_group").filename();
    if (group.empty() || resolved(folder / "driver").filename() != "vfio-pci") continue;
    files.insert("vfio/" + group);
    for (const auto& name : native::list_folder(folder / "vfio-dev")) {
      if (native::exists(folder / "vfio-dev" / name / "dev")) files.insert("vfio/devices/" + name);
    }
  }
  return files;
}

/// The runtime loads bitstreams and reads sensors through the management engine beside the port.
std::vector<std::string> opae_files(const fs::path& port, pb::FoundDevice& card) {
  std::vector<std::string> files{port.filename()};
  for (const auto& name : sorted_names(port.parent_path())) {
    if (name.starts_with("dfl-fme.") || name.starts_with("intel-fpga-fme.")) files.push_back(name);
  }
  if (const fs::path function = function_above(port); !function.empty()) {
    card.set_bus_id(function.filename());
    std::ranges::copy(vfio_files(function), std::back_inserter(files));
  }
  return files;
}

}  // namespace

void add_card_files(const std::string& name, const pb::Discover& request, pb::FoundDevice& card) {
  const std::string folder = or_default(request.folders().dev(), "/dev");
  const fs::path port =
      native::exists(join(folder, name)) ? fs::path() : port_in_sysfs(name, request);
  for (const auto& file : port.empty() ? std::vector{name} : opae_files(port, card))
    card.add_files()->set_path(join(folder, file));
  const std::string own_reason = card.reason();
  check_files(card);
  if (!own_reason.empty()) card.set_reason(own_reason);
  if (card.files(0).has_number()) card.set_minor_number(card.files(0).number().minor_number());
}

std::vector<std::string> files_of_card_at(const std::string& name, const pb::Discover& request) {
  if (name.starts_with("acl")) return {name};
  if (!is_port(name)) return {};
  const auto number =
      native::device_number_at(join(or_default(request.folders().dev(), "/dev"), name));
  const fs::path port = number ? port_in_sysfs(*number, request) : fs::path();
  pb::FoundDevice card;
  return port.empty() ? std::vector{name} : opae_files(port, card);
}

void find_listed_file(const pb::Discover& request, pb::DeviceFile& file) {
  const std::string top = or_default(request.folders().dev(), "/dev");
  const DeviceNumber wanted{false, file.number().major_number(), file.number().minor_number()};
  for (const auto& folder : {top, top + "/vfio"}) {
    for (const auto& name : sorted_names(folder)) {
      if (native::device_number_at(join(folder, name)) != wanted) continue;
      file.set_path(join(folder, name));
      return;
    }
  }
  file.set_path(fmt::format("{}/char/{}:{}", top, wanted.major_number, wanted.minor_number));
}

std::set<std::uint32_t> board_driver_majors(const pb::Discover& request) {
  const std::string folder = or_default(request.folders().dev(), "/dev");
  std::set<std::uint32_t> majors;
  for (const auto& name : native::list_folder(folder)) {
    std::error_code ignored;
    if (!name.starts_with("acl") || fs::is_symlink(join(folder, name), ignored)) continue;
    const auto number = native::device_number_at(join(folder, name));
    if (number && !number->block && number->major_number > kMiscMajor)
      majors.insert(number->major_number);
  }
  return majors;
}

}  // namespace berth::devices
