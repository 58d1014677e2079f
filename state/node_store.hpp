#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "state/store.hpp"

namespace berth::state {

struct OpenedNodeStore {
  OpenedStore opened;
  std::vector<std::string> warnings;  ///< One for each damaged store that is kept beside it.
};

/// Opens a node's store. A damaged one is renamed to `FOLDER.damaged-N` and an empty one takes its
/// place, because the container folders can tell the node what is running.
Expected<OpenedNodeStore> open_node_store(const std::filesystem::path& folder,
                                          Access access = Access::read_write);

}  // namespace berth::state
