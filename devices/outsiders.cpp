#include "devices/outsiders.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "native/sys/device_holders.hpp"
#include "native/sys/process.hpp"

namespace berth::devices {
namespace {

/// The kernel keeps this much of a program's name.
constexpr std::size_t kNameBytes = 15;
constexpr std::size_t kMaxListed = 16;
constexpr int kMaxAncestors = 256;

/// Display servers, and what vendors run beside their drivers.
constexpr std::array<std::string_view, 21> kHarmless{"Xorg",
                                                     "X",
                                                     "Xwayland",
                                                     "gnome-shell",
                                                     "kwin_wayland",
                                                     "kwin_x11",
                                                     "sway",
                                                     "weston",
                                                     "Hyprland",
                                                     "systemd",
                                                     "systemd-logind",
                                                     "nvidia-persistenced",
                                                     "nvidia-smi",
                                                     "nv-fabricmanager",
                                                     "nv-hostengine",
                                                     "dcgm-exporter",
                                                     "nvidia-cuda-mps-server",
                                                     "nvtop",
                                                     "amd-smi",
                                                     "rocm-smi",
                                                     "rdcd"};

std::string proc_file(pid_t pid, const char* name) {
  return std::string(trim(native::read_file(fmt::format("/proc/{}/{}", pid, name)).value_or("")));
}

/// A job is known by its cgroup, or without isolation by its shim. Plugins and their tools descend
/// from a node manager.
bool is_berths(pid_t pid, const pb::Discover& request) {
  if (!request.job_cgroup().empty() &&
      proc_file(pid, "cgroup").find('/' + request.job_cgroup() + '/') != std::string::npos)
    return true;
  for (int step = 0; pid > 1 && step < kMaxAncestors; ++step) {
    const std::string name = proc_file(pid, "comm");
    if (name == "berth-shim" || name == "berth-node") return true;
    pid = native::process_info(pid).value_or(native::ProcessInfo()).parent;
  }
  return false;
}

bool is_allowed(const std::string& program, const pb::Discover& request) {
  const auto same = [&](std::string_view name) {
    return name.substr(0, kNameBytes) == std::string_view(program).substr(0, kNameBytes);
  };
  return std::ranges::any_of(kHarmless, same) ||
         std::ranges::any_of(request.allow_outside(), same) ||
         std::ranges::count(request.allow_outside(), "all") > 0;
}

DeviceNumber number_of(const pb::DeviceFile& file) {
  return {file.number().block(), file.number().major_number(), file.number().minor_number()};
}

/// Who has which of the devices' files open.
class OpenFiles {
 public:
  explicit OpenFiles(const pb::Discovery& found) {
    for (const auto& device : found.devices()) {
      for (const auto& file : device.files()) {
        if (file.has_number()) numbers_.insert(number_of(file));
      }
    }
  }

  /// A process that has the device's own file and not its shared one, as a render node without
  /// /dev/kfd, only draws.
  std::vector<pb::Holder> holders_of(const pb::FoundDevice& device) {
    if (!open_) {
      open_.emplace();
      for (const auto& holder : native::find_holders(numbers_))
        (*open_)[holder.pid].insert(holder.number);
    }
    std::vector<pb::Holder> holders;
    for (const auto& [pid, held] : *open_) {
      bool has_own = false;
      bool lacks_shared = false;
      for (const auto& file : device.files()) {
        const bool has = file.has_number() && held.contains(number_of(file));
        has_own = has_own || (has && !file.shared());
        lacks_shared = lacks_shared || (!has && file.shared());
      }
      if (!has_own) continue;
      holders.emplace_back().set_pid(pid);
      holders.back().set_harmless(lacks_shared);
    }
    return holders;
  }

 private:
  std::set<DeviceNumber> numbers_;
  std::optional<std::map<pid_t, std::set<DeviceNumber>>> open_;  // Scanned when first needed.
};

std::vector<pb::Holder> outsiders_of(const pb::FoundDevice& device, const pb::Discover& request,
                                     OpenFiles& open_files) {
  const auto is_own = [&](const pb::Holder& holder) { return is_berths(holder.pid(), request); };
  const auto is_job = [&](const pb::Holder& holder) {
    return proc_file(holder.pid(), "comm") != "berth-node" && is_own(holder);
  };
  std::vector<pb::Holder> outsiders;
  for (auto& holder : device.holders_listed()
                          ? std::vector(device.holders().begin(), device.holders().end())
                          : open_files.holders_of(device)) {
    if (is_own(holder)) continue;
    if (const std::string name = proc_file(holder.pid(), "comm"); !name.empty()) {
      holder.set_program(name);
    } else if (!device.holders_listed() ||
               std::ranges::any_of(open_files.holders_of(device), is_job)) {
      // It has just ended, or it is a job that the driver numbers as another pid namespace does.
      continue;
    }
    holder.set_program(holder.program().substr(holder.program().rfind('/') + 1));
    holder.set_harmless(holder.harmless() || is_allowed(holder.program(), request));
    outsiders.push_back(std::move(holder));
  }
  std::ranges::stable_sort(outsiders, {}, &pb::Holder::harmless);
  return outsiders;
}

void show_outsiders(const auto& outsiders, pb::FoundDevice& device) {
  for (const pb::Holder& holder : outsiders) *device.mutable_telemetry()->add_outsiders() = holder;
  if (device.holders_listed()) device.mutable_telemetry()->set_outsiders_from_driver(true);
}

}  // namespace

void find_outsiders(const pb::Discover& request, pb::Discovery& found) {
  OpenFiles open_files(found);
  for (auto& device : *found.mutable_devices()) {
    if (!request.captured_report().empty() || device.stand_in() || device.excluded() ||
        device.let_go() || device.files().empty()) {
      show_outsiders(device.holders(), device);  // This machine's processes say nothing of it.
      continue;
    }
    auto outsiders = outsiders_of(device, request, open_files);
    if (outsiders.size() > kMaxListed) outsiders.resize(kMaxListed);
    show_outsiders(outsiders, device);
    if (device.kind() != "gpu" || outsiders.empty() || outsiders.front().harmless()) continue;
    const pb::Holder& first = outsiders.front();
    device.set_withheld(
        fmt::format("process {} ({}) uses it outside Berth; allow_outside can permit that",
                    first.pid(), first.program().empty() ? "unknown" : first.program()));
  }
}

}  // namespace berth::devices
