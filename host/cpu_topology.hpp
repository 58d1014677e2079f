#pragma once

#include "core/node/cpu_allotter.hpp"
#include "native/cgroup/cgroups.hpp"

namespace berth::host {

/// Asks hwloc for the cores that the node can pin containers to. There are none without the cpuset
/// controller. Each node begins its list at a core of its own, so that several nodes on one host do
/// not all take the same cores first.
core::CpuTopology find_cpu_topology(const native::Cgroups& cgroups);

}  // namespace berth::host
