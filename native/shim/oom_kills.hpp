#pragma once

// What a container's memory cgroup says about the kernel's out-of-memory kills.

#include "native/container/container_files.hpp"

namespace berth::native {

/// Whether the kernel has killed any of the container's processes for lack of memory.
bool has_oom_kill(const Manifest& manifest);

/// Whether the container has run into its own memory limit. On cgroup v1 that includes having
/// filled the limit with cached files, since the kernel records no more than the peak.
bool has_reached_memory_limit(const Manifest& manifest);

}  // namespace berth::native
