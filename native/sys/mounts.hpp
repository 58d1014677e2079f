#pragma once

// Mounts and their namespaces. A function that returns a descriptor returns none if it fails.

#include <sys/mount.h>
#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "native/sys/files.hpp"

namespace berth::native {

/// One line of /proc/self/mountinfo.
struct MountEntry {
  std::string id;
  std::string parent;
  dev_t device = 0;
  std::string root;  ///< The folder of its file system that it shows.
  std::string point;
  std::string type;
  std::string options;  ///< Those of the file system.
  bool shared = false;  ///< What is mounted within it also appears in its copies.
};

/// The mounts of the calling thread's namespace.
std::vector<MountEntry> list_mounts();

/// It shows POLLPRI whenever the mounts of the calling thread's present namespace have changed.
Fd open_mount_table();
/// Whether they have since it was opened, or since the previous call.
bool has_changed(const Fd& mount_table);

/// Runs `work` on a thread of its own, which may make and enter namespaces, and waits for it.
Expected<> with_own_namespaces(const std::function<Expected<>()>& work);

/// Whether the namespace belongs to another user namespace than the caller's.
bool has_own_users(const Fd& space);

/// Refers to a path without opening it. It follows no link, since a user may own a part of it.
Fd open_plainly(const std::string& path);
/// The file system that a file is on. It does not wait for a file server.
dev_t device_of(const Fd& file);

/// A copy of a mount and of those within it, attached nowhere. It sends no mounts back.
Fd copy_mount(const Fd& mount);
Expected<> attach_mount(const Fd& copy, const Fd& point);

/// The folder of the POSIX message queues in the calling thread's IPC namespace.
Fd open_message_queues();

}  // namespace berth::native
