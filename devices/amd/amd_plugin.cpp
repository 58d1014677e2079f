#include "devices/amd/amd_plugin.hpp"

#include <algorithm>
#include <optional>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "core/node/device_forms.hpp"
#include "devices/amd/kfd_topology.hpp"
#include "devices/amd/model_names.hpp"
#include "devices/device_file.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

using native::join;

constexpr std::size_t kMaxFileBytes = std::size_t{64} << 10;
constexpr std::size_t kMaxNodes = 1024;
/// The graphics that many Ryzen processors have for a desktop: two compute units.
constexpr std::uint64_t kDisplayOnlySimds = 4;
constexpr const char* kLibdrmNames = "/usr/share/libdrm/amdgpu.ids";

struct Folders {
  std::string nodes;
  std::string sys;  ///< Empty for a capture of the topology alone.
};

struct Nodes {
  std::vector<KfdNode> gpus;
  std::vector<pb::FoundDevice> unreadable;
  std::vector<std::string> hidden;
};

Expected<Folders> find_folders(const pb::Discover& request) {
  const std::string root =
      or_default(request.captured_report(), or_default(request.folders().sys(), "/sys").c_str());
  if (native::exists(root + "/nodes")) return Folders{root + "/nodes", ""};
  for (const char* parent : {"class", "devices/virtual"}) {
    const auto nodes = fmt::format("{}/{}/kfd/kfd/topology/nodes", root, parent);
    if (native::exists(nodes)) return Folders{nodes, root};
  }
  return fail("there is no KFD topology in {}: {}", root,
              request.captured_report().empty() ? "the amdgpu driver is not loaded"
                                                : "name a folder that holds nodes/ or class/kfd/");
}

Expected<std::string> read_start(const std::string& path) {
  const auto file = native::open_file(path, O_RDONLY | O_NONBLOCK);
  if (!file) return tl::unexpected(file.error());
  return native::read_all(file->get(), kMaxFileBytes);
}

/// Empty if it cannot be read: which files a card has depends on its model and state.
std::string text_in(const std::string& folder, std::string_view name) {
  if (folder.empty()) return {};
  return std::string(trim(read_start(join(folder, name)).value_or("")));
}

/// The number in the first of these files that has one.
std::optional<std::int64_t> number_in(const std::string& folder,
                                      std::initializer_list<std::string_view> names) {
  for (const auto name : names) {
    if (const auto number = parse_count(text_in(folder, name), kMaxBytes))
      return static_cast<std::int64_t>(*number);
  }
  return std::nullopt;
}

/// The numbers of the entries that are named `prefix` and a number, ascending.
std::vector<std::uint64_t> numbered(const std::string& folder, std::string_view prefix = {}) {
  std::vector<std::uint64_t> numbers;
  for (const auto& name : native::list_folder(folder)) {
    if (!name.starts_with(prefix)) continue;
    if (const auto number = parse_count(name.substr(prefix.size()), INT32_MAX))
      numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::vector<KfdProperties> properties_under(const std::string& folder) {
  std::vector<KfdProperties> all;
  for (const auto number : numbered(folder))
    all.push_back(parse_kfd_properties(text_in(folder, fmt::format("{}/properties", number))));
  return all;
}

std::string pci_folder(const Folders& folders, const std::string& address) {
  return folders.sys.empty() ? "" : fmt::format("{}/bus/pci/devices/{}", folders.sys, address);
}

/// It has a folder for each process that computes.
std::string processes_folder(const Folders& folders) {
  return folders.nodes + "/../../proc";
}

KfdNode read_gpu(const Folders& folders, std::uint64_t number, KfdProperties properties) {
  const auto folder = join(folders.nodes, std::to_string(number));
  const auto render_node =
      fmt::format("{}/drm/renderD{}", pci_folder(folders, pci_address(properties)),
                  value_of(properties, "drm_render_minor"));
  return {number, std::move(properties), properties_under(folder + "/mem_banks"),
          properties_under(folder + "/io_links"),
          !folders.sys.empty() && native::exists(render_node)};
}

Expected<Nodes> read_nodes(const Folders& folders) {
  const auto numbers = numbered(folders.nodes);
  if (numbers.empty() || numbers.size() > kMaxNodes)
    return fail("{} does not hold 1 to {} numbered folders", folders.nodes, kMaxNodes);
  Nodes nodes;
  for (const auto number : numbers) {
    const auto path = fmt::format("{}/{}/properties", folders.nodes, number);
    const auto text = read_start(path);
    if (!text && errno == EPERM) {
      nodes.hidden.push_back(std::to_string(number));
      continue;
    }
    auto properties = parse_kfd_properties(text.value_or(""));
    if (!properties.contains("simd_count")) {
      auto& device = nodes.unreadable.emplace_back();
      device.set_id(fmt::format("{}{}", core::kUnreadableKfdNode, number));
      device.set_kind("gpu");
      device.set_reason(path + (text ? " is not a KFD node's properties" : " cannot be read"));
    } else if (value_of(properties, "simd_count") > 0) {
      nodes.gpus.push_back(read_gpu(folders, number, std::move(properties)));
    }
  }
  if (nodes.unreadable.size() == numbers.size())
    return tl::unexpected(nodes.unreadable.front().reason());
  return nodes;
}

/// An Instinct's own `product_name` may describe the board and leave out the model.
void add_model(const KfdNode& node, const std::string& card_folder, pb::FoundDevice& device) {
  const auto device_id = value_of(node.properties, "device_id");
  std::string name = instinct_name(device_id);
  if (name.empty()) name = text_in(card_folder, "product_name");
  if (name.empty()) {
    name = listed_name(native::read_file(kLibdrmNames).value_or(""), device_id,
                       text_in(card_folder, "revision"));
  }
  if (name.empty()) name = fmt::format("AMD GPU {:#06x}", device_id);
  if (!device.parent().empty()) name += " partition";
  if (const auto gfx = gfx_target(value_of(node.properties, "gfx_target_version")); !gfx.empty()) {
    name += fmt::format(" ({})", gfx);
    add_attribute(device, "gfx_target", gfx);
  }
  device.set_model(name);
}

void add_card_facts(const std::string& card_folder, pb::FoundDevice& device) {
  if (const auto numa_node = number_in(card_folder, {"numa_node"}))
    device.set_numa_node(static_cast<std::int32_t>(*numa_node));
  device.set_cpu_affinity(text_in(card_folder, "local_cpulist"));
  if (device.has_memory_mib() || !device.parent().empty()) return;
  if (const auto bytes = number_in(card_folder, {"mem_info_vram_total"}))
    device.set_memory_mib(*bytes / kMiB);
}

void add_usage(const std::string& card_folder, pb::FoundDevice& device) {
  const auto monitors = numbered(card_folder + "/hwmon", "hwmon");
  const std::string monitor =
      monitors.empty() ? "" : fmt::format("{}/hwmon/hwmon{}", card_folder, monitors.front());
  // At the chip's edge, or failing that at its hottest spot.
  if (const auto millidegrees = number_in(monitor, {"temp1_input", "temp2_input"}))
    device.mutable_telemetry()->set_temperature_celsius(static_cast<double>(*millidegrees) / 1e3);
  if (!device.parent().empty()) return;  // The rest are sums over all partitions.
  if (const auto microwatts = number_in(monitor, {"power1_average", "power1_input"}))
    device.mutable_telemetry()->set_power_watts(static_cast<double>(*microwatts) / 1e6);
  if (const auto busy = number_in(card_folder, {"gpu_busy_percent"}))
    device.mutable_telemetry()->set_utilization_percent(static_cast<double>(*busy));
  if (const auto bytes = number_in(card_folder, {"mem_info_vram_used"}))
    device.mutable_telemetry()->set_memory_used_mib(*bytes / kMiB);
}

void add_files(const pb::Discover& request, const Folders& folders, pb::FoundDevice& device) {
  if (!device.has_minor_number()) return;
  const bool captured = !request.captured_report().empty();
  const std::string dev = or_default(request.folders().dev(), "/dev");
  const auto render_node = fmt::format("renderD{}", device.minor_number());
  device.add_files()->set_path(fmt::format("{}/dri/{}", dev, render_node));
  if (!folders.sys.empty()) {
    for (const auto card :
         numbered(fmt::format("{}/class/drm/{}/device/drm", folders.sys, render_node), "card")) {
      const auto path = fmt::format("{}/dri/card{}", dev, card);
      if (captured || native::exists(path)) device.add_files()->set_path(path);
    }
  }
  auto& kfd = *device.add_files();
  kfd.set_path(dev + "/kfd");
  kfd.set_shared(true);
  if (!captured) check_files(device);
}

}  // namespace

bool AmdPlugin::is_present() {
  return native::exists("/dev/kfd");
}

void AmdPlugin::note_memory_errors(const std::string& card_folder, pb::FoundDevice& device) {
  // A card with Accelerator Check Architecture, such as an MI300, has the second file instead.
  auto counts = parse_kfd_properties(text_in(card_folder, "ras/umc_err_count"));
  if (!counts.contains("ue:")) counts = parse_kfd_properties(text_in(card_folder, "ras/aca_umc"));
  if (!counts.contains("ue:")) return;
  // A deferred error is an uncorrectable one in memory that nothing has read yet.
  const auto count = value_of(counts, "ue:") + value_of(counts, "de:");
  auto& known = memory_errors_.try_emplace(device.id(), count).first->second;
  if (count > known)
    device.set_fault(fmt::format("uncorrectable memory errors: {}", count - known));
  known = count;
}

pb::Discovery AmdPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  const auto folders = find_folders(request);
  const auto nodes = folders.and_then(read_nodes);
  if (!nodes) {
    found.set_error(nodes.error().message);
    return found;
  }
  auto devices = describe_gpus(nodes->gpus);
  for (std::size_t i = 0; i < devices.size(); ++i) {
    pb::FoundDevice& device = devices[i];
    const std::string card_folder = pci_folder(*folders, device.bus_id());
    add_model(nodes->gpus[i], card_folder, device);
    add_card_facts(card_folder, device);
    add_files(request, *folders, device);
    if (device.has_memory_mib() && native::exists(processes_folder(*folders)))
      device.set_memory_limit(pb::MEMORY_LIMIT_WATCHED);
    // Reading a sensor would wake a card that sleeps.
    if (std::ranges::count(request.let_go(), device.id(), &pb::KnownDevice::id) > 0) {
      memory_errors_.erase(device.id());
    } else if (!card_folder.empty() &&
               text_in(card_folder, "power/runtime_status") != "suspended") {
      add_usage(card_folder, device);
      note_memory_errors(card_folder, device);
    }
    if (request.only().empty() &&
        value_of(nodes->gpus[i].properties, "simd_count") <= kDisplayOnlySimds) {
      device.set_excluded(true);
      device.set_withheld("it is a processor's display adapter");
      found.add_warnings(fmt::format(
          "{} is a processor's display adapter, and is offered only if plugins.amd.only names it",
          device.id()));
    }
  }
  if (!devices.empty()) *found.mutable_topology() = describe_links(nodes->gpus, devices);
  found.mutable_devices()->Add(devices.begin(), devices.end());
  found.mutable_devices()->Add(nodes->unreadable.begin(), nodes->unreadable.end());
  if (!nodes->hidden.empty()) {
    found.add_warnings(
        fmt::format("the device rules that Berth itself runs under hide AMD's KFD nodes {}",
                    fmt::join(nodes->hidden, ", ")));
  }
  return found;
}

Expected<MemoryByProcess> AmdPlugin::memory_by_process(const pb::DeviceWork& work) const {
  const auto folders = find_folders(work.settings());
  if (!folders) return tl::unexpected(folders.error());
  for (const auto number : numbered(folders->nodes)) {
    const auto node = join(folders->nodes, std::to_string(number));
    if (value_of(parse_kfd_properties(text_in(node, "properties")), "drm_render_minor") !=
        work.device().minor_number())
      continue;
    MemoryByProcess memory;
    const std::string folder = processes_folder(*folders);
    const std::string file = "vram_" + text_in(node, "gpu_id");
    for (const auto pid : numbered(folder)) {
      const auto bytes = number_in(join(folder, std::to_string(pid)), {file});
      if (bytes > 0) memory[static_cast<pid_t>(pid)] = bytes;
    }
    return memory;
  }
  return fail("it is not in {}", folders->nodes);
}

}  // namespace berth::devices
