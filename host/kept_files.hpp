#pragma once

#include <string>

#include "core/node/recovery.hpp"

namespace berth::host {

/// Syncs the files that an ended container has left, which has to happen before its result says
/// that they are kept. A failure becomes that result's. This is slow if there is much to write, and
/// does nothing for a container that has left no files.
void sync_kept_files(const std::string& task_folders, core::Evidence& evidence);

}  // namespace berth::host
