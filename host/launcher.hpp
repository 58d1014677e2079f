#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "core/node/cpu_allotter.hpp"
#include "host/memory_guard.hpp"
#include "host/process_guard.hpp"
#include "host/shared_memory.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/container/container_folder.hpp"
#include "native/container/shim_launcher.hpp"
#include "native/container/spare_folders.hpp"

namespace berth::host {

/// Gives a container its folder, its cgroups, its namespaces and its shim, and takes them back at
/// its end.
///
/// Making those is most of the cost of a short task, so each is used again where it can be.
/// Nothing of one container may reach the next: `remove_cgroups` and `retire` reset what they keep,
/// and remove what they cannot reset. A shim closes its container's files before it offers itself.
class Launcher {
 public:
  static Expected<Launcher> open(const config::NodeConfig& config);

  [[nodiscard]] const native::Cgroups& cgroups() const { return cgroups_; }
  native::Cgroups& cgroups() { return cgroups_; }
  [[nodiscard]] const native::ContainerFolders& folders() const { return folders_; }
  MemoryGuard& memory_guard() { return memory_guard_; }
  /// Each says what jobs do not get on this host, and why.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// This is due every few seconds while there are containers, and once after the last.
  void check_resources();

  /// The first step of a start. It sets the container's memory aside, and returns its locked
  /// folder.
  Expected<Fd> prepare(const native::Manifest& manifest);

  /// The second step. It creates the cgroups, applies the rules and starts a shim, which inherits
  /// the folder and the `claims` on devices. Returns a connection to the shim.
  Expected<Fd> launch(const Fd& folder, native::LaunchPlan& plan, const DeviceRules& rules,
                      const core::CpuGrant& cpu, const std::vector<int>& claims);

  /// Starts a shim for a running job whose own has died, and returns a connection to it. Returns
  /// none if the container has a shim, or has no manifest.
  Fd replace_shim(const std::string& container, const std::vector<int>& claims);

  /// Recreates the node's cgroups if they are missing, and runs a trivial container to its end.
  Expected<> probe();

  /// Called once none of the container's processes is left, or its start has failed.
  void remove_cgroups(const std::string& container);

  /// Called once the scheduler has the result. Returns whether the container left output, in which
  /// case its folder is kept among the finished ones.
  bool retire(const std::string& container);

  /// The name of the probe's folders and cgroups, which no container can have.
  static constexpr const char* kProbe = "probe";

 private:
  Launcher(native::Cgroups cgroups, native::ContainerFolders folders, native::ShimLauncher shims,
           const config::NodeConfig& config);

  void remove_probe();
  void release(const std::string& container);

  native::Cgroups cgroups_;
  native::ContainerFolders folders_;
  native::SpareFolders spare_folders_;
  native::ShimLauncher shims_;
  std::shared_ptr<SharedMemory> shared_memory_;
  MemoryGuard memory_guard_;
  ProcessGuard process_guard_;
  std::vector<std::string> warnings_;
};

}  // namespace berth::host
