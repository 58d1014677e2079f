#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/cpu_list.hpp"
#include "core/model/ids.hpp"
#include "core/node/inventory.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// The CPUs that a node can pin containers to. A CPU is one hardware thread of a core.
struct CpuTopology {
  struct Core {
    std::vector<std::uint32_t> cpus;
    std::int32_t numa_node = 0;
  };

  /// Neighbours share caches, and earlier ones are taken first. With none, nothing is pinned.
  std::vector<Core> cores;
};

/// How one container may use the node's CPUs.
struct CpuGrant {
  std::string cores;          ///< The CPUs that it is pinned to, as a list, if any.
  std::int64_t quota = 0;     ///< In ten-thousandths of a CPU. With 0 it is never throttled.
  std::int64_t weight = 100;  ///< Its claim on busy CPUs, from 1 to 10,000 as in cgroup v2.
  std::int64_t threads = 1;   ///< How many CPUs it should plan for.
};

/// Sets BERTH_CPUS, and OMP_NUM_THREADS unless the job has that already.
void add_cpu_variables(const CpuGrant& grant, std::vector<std::string>& environment);

/// Decides how each container uses the CPUs. One that asked for a whole number gets as many of its
/// own near its devices, or a quota where that cannot be. One that asked for none may use all.
///
/// Invariant: no CPU is chosen for two containers at once.
class CpuAllotter {
 public:
  /// `offered` is the node's `cpus`. If that is more than the topology has, nothing is pinned.
  CpuAllotter(CpuTopology topology, std::int64_t offered);

  /// Chooses the container's cores, if it gets any, and enters them in its record.
  void choose(const pb::Launch& launch, const Inventory& inventory, pb::ContainerRecord& record);

  /// Takes note of the cores in a stored record.
  void restore(const pb::ContainerRecord& record);
  void release(ContainerId id);

  [[nodiscard]] CpuGrant grant_for(const pb::Launch& launch, const Inventory& inventory,
                                   const pb::ContainerRecord& record) const;

 private:
  [[nodiscard]] CpuSet cpus_near(const pb::KnownDevice& device) const;
  [[nodiscard]] CpuSet roomiest_numa_node() const;
  void take(std::size_t count, const CpuSet& within, CpuSet& taken);

  CpuTopology topology_;
  std::int64_t offered_;
  CpuSet free_;
  std::map<std::int32_t, CpuSet> numa_nodes_;
  std::map<ContainerId, CpuSet> held_;
};

}  // namespace berth::core
