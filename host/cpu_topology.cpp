#include "host/cpu_topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "native/sys/fields.hpp"

namespace berth::host {

core::CpuTopology find_cpu_topology(const native::Cgroups& cgroups) {
  const CpuSet usable = cgroups.cpus_to_pin();
  hwloc_topology_t machine = nullptr;
  if (usable.empty() || hwloc_topology_init(&machine) != 0) return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(machine,
                                                                          hwloc_topology_destroy);
  // Otherwise it runs on each CPU in turn, which takes long on a busy host.
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(machine) != 0) return {};

  core::CpuTopology topology;
  auto& cores = topology.cores;
  hwloc_obj_t last_core = nullptr;
  for (hwloc_obj_t cpu = nullptr;
       (cpu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    if (!usable.contains(cpu->os_index)) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, cpu);
    if (core == nullptr || core != last_core)
      cores.push_back({.numa_node = hwloc_bitmap_first(cpu->nodeset)});
    cores.back().cpus.push_back(cpu->os_index);
    last_core = core;
  }
  if (cores.empty()) return {};
  const auto first = native::stable_hash(cgroups.instance()) % cores.size();
  std::ranges::rotate(cores, cores.begin() + static_cast<std::ptrdiff_t>(first));
  return topology;
}

}  // namespace berth::host
