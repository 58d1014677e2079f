#pragma once

#include <functional>
#include <string>

#include "core/node/disk_filler.hpp"
#include "native/container/task_folders.hpp"

namespace berth::host {

/// Keeps tasks' files from filling the disk for good, which would hold up every other job's
/// output. While there is room, a check costs one system call.
class DiskGuard {
 public:
  /// Finds the tasks whose files are growing into the disk's reserve. It calls `kill` for each,
  /// removes what the task wrote last until there is room, and marks its folder so that its result
  /// says so.
  void check(const native::TaskFolders& folders,
             const std::function<void(const std::string& container)>& kill);

 private:
  core::DiskFiller filler_;
};

}  // namespace berth::host
