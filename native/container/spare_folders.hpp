#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "native/container/container_folder.hpp"

namespace berth::native {

/// Hands the folder of a container that left no output on to the same user's next one. Making and
/// removing its files would otherwise be the largest cost of a short task.
class SpareFolders {
 public:
  /// Removes the spare folders of an earlier run, which a crash may have left half cleared.
  SpareFolders(const std::string& state_dir, ContainerFolders folders);

  /// Resets a retired container's folder, and keeps it as a spare. Returns false, and leaves the
  /// folder where it is, if it has more than a reset would clear.
  bool keep(const std::string& container);

  /// Gives the container a spare folder, if there is one and it has none.
  void provide(const std::string& container, uid_t uid);

 private:
  struct Spare {
    std::string path;
    uid_t uid = 0;
  };

  std::string path_;
  ContainerFolders folders_;
  std::vector<Spare> spares_;
  std::uint64_t last_name_ = 0;
};

}  // namespace berth::native
