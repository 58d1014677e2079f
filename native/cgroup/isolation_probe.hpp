#pragma once

#include "native/cgroup/cgroup_layout.hpp"

namespace berth::native {

/// Whether the kernel really denies a device to a process under this back end. It tries that in a
/// cgroup beneath the caller's own, which it removes. The caller must have only one thread.
Expected<> probe_isolation(Backend backend);

}  // namespace berth::native
