#pragma once

// What the container folders and the kernel say, in the terms of `core`. Nothing here changes
// anything, so the node manager and recover-inspect look in the same way.

#include <set>
#include <string>
#include <vector>

#include "core/node/inventory.hpp"
#include "core/node/recovery.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/container/container_folder.hpp"

namespace berth::host {

struct Witnesses {
  const native::ContainerFolders& folders;
  const native::Cgroups& cgroups;
  std::string boot_id;       ///< Processes of any other boot count as gone.
  std::string task_folders;  ///< Where tasks' files are. Empty: they are not looked at.

  [[nodiscard]] core::Evidence inspect(core::ContainerId id) const;

  /// Evidence on every container that has a folder or a cgroup.
  [[nodiscard]] std::vector<core::Evidence> survey() const;
};

std::set<native::DeviceNumber> to_native(const std::set<core::DeviceNumber>& numbers);
native::DeviceRules to_native(const core::DeviceRules& rules);

}  // namespace berth::host
