#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "native/sys/files.hpp"

namespace berth::native {

/// Creates the state folder, makes it private to its owner, and locks it for the life of this
/// process. If `public_path` is inside it, others may pass through it, but not list it.
/// The error for a folder in use names the process that has it.
Expected<Fd> lock_state_folder(const std::string& state_dir, const std::string& public_path = {});

/// The daemon that has the folder locked, as the kernel says: unlike a pid file, it is never stale.
/// The daemon itself must not call this, since closing the file would drop its lock.
std::optional<pid_t> state_folder_owner(const std::string& state_dir);

}  // namespace berth::native
