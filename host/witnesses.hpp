#pragma once

// Reads the container folders and the kernel, which are two of recovery's three witnesses; the
// store is the third. Nothing here changes anything, so recover-inspect uses it too.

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
  std::string task_folders;  ///< Tasks' files are here. If it is empty, they are not looked at.

  [[nodiscard]] core::Evidence inspect(core::ContainerId id) const;

  /// Inspects every container that has a folder or a cgroup.
  [[nodiscard]] std::vector<core::Evidence> survey() const;
};

}  // namespace berth::host
