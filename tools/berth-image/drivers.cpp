// The device nodes and the vendors' driver files that a container gets. None of this decides what
// it may open: the device rule of its cgroup does.

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "native/sys/spawn.hpp"
#include "tools/berth-image/task.hpp"

namespace berth::image {
namespace {

constexpr std::array kNvidiaControlNodes{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools",
                                         "nvidia-modeset"};
/// How the names of the libraries begin that have to match the kernel's driver.
constexpr std::array<std::string_view, 5> kNvidiaLibraries{
    "libcuda.so", "libcudadebugger.so", "libnvcuvid.so", "libnvoptix.so", "libnvidia-"};
/// Where NVIDIA's own images look.
constexpr const char* kNvidiaLibraryFolder = "/usr/local/nvidia/lib64";
constexpr const char* kNvidiaProgramFolder = "/usr/local/nvidia/bin";
/// Without it, NCCL and MPI fall back to TCP and say nothing.
constexpr const char* kInfiniBandFolder = "/dev/infiniband";

void add_node(DriverFiles& files, const std::string& source, const std::string& target) {
  files.mounts.push_back({source, target, true, true});
}

// ---- The Container Device Interface ----

YAML::Node list_in(const YAML::Node& map, const char* key) {
  return map && map.IsMap() && map[key] ? map[key] : YAML::Node(YAML::NodeType::Sequence);
}

std::string host_path_of(const YAML::Node& node) {
  return node["hostPath"].as<std::string>(node["path"].as<std::string>());
}

Json to_runtime_hook(const YAML::Node& hook) {
  auto path = hook["path"].as<std::string>();
  auto arguments = list_in(hook, "args").as<Words>();
  if (arguments.empty()) arguments.push_back(path);
  // crun fails a hook that ends before it has been sent the container's state, so a shell takes
  // that first. Only a startContainer hook is looked for in the image, which may have no shell.
  if (hook["hookName"].as<std::string>() != "startContainer") {
    arguments.front() = std::exchange(path, "/bin/sh");
    arguments.insert(arguments.begin(),
                     {"sh", "-c", R"(state=$(/bin/cat); printf %s "$state" | "$0" "$@")"});
  }
  Json converted{{"path", path}, {"args", arguments}};
  if (hook["env"]) converted["env"] = hook["env"].as<Words>();
  if (hook["timeout"]) converted["timeout"] = hook["timeout"].as<int>();
  return converted;
}

/// Applies the `containerEdits` of a spec or of one of its devices.
void apply_edits(const YAML::Node& owner, DriverFiles& files) {
  const YAML::Node edits = owner["containerEdits"];
  for (const auto& entry : list_in(edits, "env"))
    set_variable(files.variables, entry.as<std::string>());
  for (const auto& node : list_in(edits, "deviceNodes"))
    add_node(files, host_path_of(node), node["path"].as<std::string>());
  for (const auto& mount : list_in(edits, "mounts")) {
    const auto options = list_in(mount, "options").as<Words>();
    files.mounts.push_back({mount["hostPath"].as<std::string>(),
                            mount["containerPath"].as<std::string>(),
                            std::ranges::count(options, "ro") == 0, true});
  }
  for (const auto& hook : list_in(edits, "hooks"))
    files.hooks[hook["hookName"].as<std::string>()].push_back(to_runtime_hook(hook));
}

/// The entry that is named by the device's id, or else the smallest that has all its own nodes.
std::optional<YAML::Node> entry_for(const native::ImageDevice& device, const YAML::Node& cdi) {
  std::optional<YAML::Node> best;
  std::size_t fewest = SIZE_MAX;
  for (const auto& entry : list_in(cdi, "devices")) {
    if (entry["name"].as<std::string>() == device.id) return entry;
    Words nodes;
    for (const auto& node : list_in(entry["containerEdits"], "deviceNodes"))
      nodes.push_back(host_path_of(node));
    const auto is_listed = [&](const auto& path) { return std::ranges::count(nodes, path) > 0; };
    if (!device.paths.empty() && nodes.size() < fewest &&
        std::ranges::all_of(device.paths, is_listed)) {
      best.emplace(entry);
      fewest = nodes.size();
    }
  }
  return best;
}

/// Applies what one file says of `devices`, and takes those that it knows off the list.
void apply_cdi_file(const std::string& path, std::vector<native::ImageDevice>& devices,
                    DriverFiles& files) try {
  const YAML::Node cdi = YAML::LoadFile(path);
  DriverFiles edited = files;
  std::vector<native::ImageDevice> unknown;
  bool is_first = true;
  for (const auto& device : devices) {
    const auto entry = entry_for(device, cdi);
    if (!entry) {
      unknown.push_back(device);
      continue;
    }
    if (std::exchange(is_first, false)) apply_edits(cdi, edited);
    apply_edits(*entry, edited);
  }
  files = std::move(edited);
  devices = std::move(unknown);
} catch (const std::exception& error) {
  fmt::print(stderr, "berth: the node's CDI file {} is ignored: {}\n", path, error.what());
}

// ---- NVIDIA without CDI ----

/// Prefers the one that came with the libraries: where a driver has a folder of its own, the host's
/// path has none, or a script that calls it there.
std::string find_nvidia_smi(const native::ImageSpec& spec, const DriverFiles& files) {
  std::string folders = spec.tool_path;
  const auto cuda =
      std::ranges::find(files.mounts, native::join(kNvidiaLibraryFolder, "libcuda.so.1"),
                        &native::ImageMount::target);
  if (cuda != files.mounts.end()) {
    const auto beside = std::filesystem::path(cuda->source).replace_filename("../bin");
    folders = fmt::format("{}:{}", beside.string(), folders);
  }
  return native::find_program("nvidia-smi", folders);
}

void add_nvidia_driver(const native::ImageSpec& spec, const native::ImageDevice& card,
                       DriverFiles& files) {
  // A MIG instance has its card's node as a shared one.
  const Words& nodes = card.shared_paths.empty() ? card.paths : card.shared_paths;
  std::filesystem::path beside = nodes.empty() ? "/dev/" : nodes.front();
  for (const char* name : kNvidiaControlNodes) {
    beside.replace_filename(name);
    add_node(files, beside, beside);
  }
  const auto listed = native::run_command({"ldconfig", "-p"}, std::chrono::seconds(30));
  const std::string listing = listed ? listed->out : "";
  // Such as "\tlibcuda.so.1 (libc6,x86-64) => /usr/lib/x86_64-linux-gnu/libcuda.so.1".
  for (const auto line : native::split(listing, '\n')) {
    const auto kind = line.find(" (");
    const auto arrow = line.find(") => ");
    if (!line.starts_with('\t') || arrow == line.npos || kind > arrow) continue;
    const auto name = line.substr(1, kind - 1);
    const auto is_start = [&](std::string_view start) { return name.starts_with(start); };
    const std::string target = native::join(kNvidiaLibraryFolder, name);
    if (std::ranges::any_of(kNvidiaLibraries, is_start) &&
        line.substr(kind, arrow - kind).find("64") != line.npos &&
        std::ranges::count(files.mounts, target, &native::ImageMount::target) == 0) {
      files.mounts.push_back({std::string(line.substr(arrow + 5)), target, false, true});
      files.search_folders["LD_LIBRARY_PATH"] = kNvidiaLibraryFolder;
    }
  }
  if (auto smi = find_nvidia_smi(spec, files); !smi.empty()) {
    files.mounts.push_back(
        {std::move(smi), native::join(kNvidiaProgramFolder, "nvidia-smi"), false, true});
    files.search_folders["PATH"] = kNvidiaProgramFolder;
  }
}

}  // namespace

DriverFiles find_driver_files(const native::ImageSpec& spec) {
  DriverFiles files;
  for (const auto& device : spec.devices) {
    for (const auto& path : device.paths) add_node(files, path, path);
    for (const auto& path : device.shared_paths) add_node(files, path, path);
  }
  add_node(files, kInfiniBandFolder, kInfiniBandFolder);
  auto without_cdi = spec.devices;
  // As CDI has it, a later folder goes before an earlier one.
  for (const auto& folder : Words(spec.cdi_dirs.rbegin(), spec.cdi_dirs.rend())) {
    auto names = native::list_folder(folder);
    std::ranges::sort(names);
    for (const auto& name : names) {
      if (!without_cdi.empty() && (name.ends_with(".json") || name.ends_with(".yaml")))
        apply_cdi_file(native::join(folder, name), without_cdi, files);
    }
  }
  const auto card = std::ranges::find(without_cdi, "nvidia", &native::ImageDevice::plugin);
  if (card != without_cdi.end()) add_nvidia_driver(spec, *card, files);
  return files;
}

}  // namespace berth::image
