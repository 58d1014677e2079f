#pragma once

// A file beside the scheduler's store names the cluster whose store belongs there. It tells a
// store that has gone from one that has yet to be made.

#include <filesystem>
#include <span>
#include <string>

#include "base/failure.hpp"
#include "proto/records.pb.h"

namespace berth::state {

inline constexpr const char* kClusterMark = "cluster-id";

/// Empty if the folder has no mark, or one that cannot be read.
std::string marked_cluster(const std::filesystem::path& state_dir);

/// Writes and syncs the mark, unless it already names the cluster that the records are of.
Expected<> mark_cluster(const std::filesystem::path& state_dir,
                        std::span<const pb::Record> records);

/// Fails if the store's folder is empty, or is gone although the state folder is marked. The error
/// says how to restore the store, and how to begin a new cluster.
Expected<> check_store_is_there(const std::filesystem::path& state_dir);

}  // namespace berth::state
