#pragma once

#include <map>
#include <string>

#include "native/container/container_folder.hpp"

namespace berth::host {

/// Wakes shims that something has stopped, since their jobs could neither write nor end.
class ShimWatch {
 public:
  /// This is due every few seconds. A shim that is stopped at two checks in a row is continued. One
  /// that stays so, as under a debugger, is killed, and the node starts another in its place.
  /// Returns whether there is any container left to check.
  bool check(const native::ContainerFolders& folders);

 private:
  struct Watched {
    native::ProcessIdentity shim;
    int checks_stopped = 0;
  };

  std::map<std::string, Watched> watched_;  // The key is the container's name.
};

}  // namespace berth::host
