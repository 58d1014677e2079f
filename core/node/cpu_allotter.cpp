#include "core/node/cpu_allotter.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/amounts.hpp"

namespace berth::core {
namespace {

constexpr std::int64_t kWeightOfOneCpu = 100;
constexpr std::int64_t kMaxWeight = 10'000;
/// CPUs that were asked for weigh this much more, so that their container gets them even beside one
/// that may use all. Its cores or its quota keep it from taking more.
constexpr std::int64_t kReservedFactor = 6;

/// The task's part of the node's cards, in the kind of which it has most. The instances of a
/// divided card count as that one card together.
double proportion_of(const pb::Assignment& assignment, const Inventory& inventory) {
  std::map<std::string_view, int> instances;  // By card.
  std::map<std::string_view, int> cards;      // By kind.
  for (const auto* device : inventory.devices()) {
    if (is_offered(*device) && (device->parent().empty() || ++instances[device->parent()] == 1))
      ++cards[device->kind()];
  }
  std::map<std::string_view, double> held;
  double most = 0;
  for (const auto& share : assignment.devices()) {
    const auto* device = inventory.find(share.id());
    const int parts = device == nullptr ? 1 : std::max(instances[device->parent()], 1);
    held[share.kind()] += static_cast<double>(share.share()) / kWhole / parts;
    most = std::max(most, held[share.kind()] / std::max(cards[share.kind()], 1));
  }
  return std::min(most, 1.0);
}

}  // namespace

void add_cpu_variables(const CpuGrant& grant, std::vector<std::string>& environment) {
  const std::string count = std::to_string(grant.threads);
  std::erase_if(environment, [](const auto& entry) { return entry.starts_with("BERTH_CPUS="); });
  environment.push_back("BERTH_CPUS=" + count);
  const auto sets_threads = [](const auto& entry) { return entry.starts_with("OMP_NUM_THREADS="); };
  if (std::ranges::none_of(environment, sets_threads))
    environment.push_back("OMP_NUM_THREADS=" + count);
}

CpuAllotter::CpuAllotter(CpuTopology topology, std::int64_t offered)
    : topology_(std::move(topology)), offered_(std::max<std::int64_t>(offered, 1)) {
  for (const auto& core : topology_.cores) {
    free_.insert(core.cpus.begin(), core.cpus.end());
    numa_nodes_[core.numa_node].insert(core.cpus.begin(), core.cpus.end());
  }
  if (offered_ > std::ssize(free_) * kWhole) free_.clear();
}

void CpuAllotter::choose(const pb::Launch& launch, const Inventory& inventory,
                         pb::ContainerRecord& record) {
  const pb::Assignment& assignment = record.assignment();
  release(id_of(assignment));  // One that was stored before a restart has its old cores.
  record.clear_cores();
  const auto wanted = static_cast<std::size_t>(assignment.cpu() / kWhole);
  if (launch.default_cpu() || assignment.cpu() % kWhole != 0 || wanted > free_.size()) return;

  // Each device gets an equal part of the cores in its own neighbourhood.
  std::map<CpuSet, std::size_t> neighbourhoods;
  CpuSet near;
  for (const auto& share : assignment.devices()) {
    const auto* device = inventory.find(share.id());
    const CpuSet cpus = device == nullptr ? CpuSet() : cpus_near(*device);
    near.insert(cpus.begin(), cpus.end());
    ++neighbourhoods[cpus];
  }
  CpuSet& taken = held_[id_of(assignment)];
  for (const auto& [cpus, devices] : neighbourhoods)
    take(wanted * devices / static_cast<std::size_t>(assignment.devices_size()), cpus, taken);
  take(wanted - taken.size(), near, taken);
  while (taken.size() < wanted) take(wanted - taken.size(), roomiest_numa_node(), taken);
  record.set_cores(format_cpu_list(taken));
}

CpuSet CpuAllotter::cpus_near(const pb::KnownDevice& device) const {
  if (CpuSet listed = parse_cpu_list(device.cpu_affinity()); !listed.empty()) return listed;
  const auto node = numa_nodes_.find(device.numa_node());
  return device.has_numa_node() && node != numa_nodes_.end() ? node->second : CpuSet();
}

CpuSet CpuAllotter::roomiest_numa_node() const {
  const auto count_free = [&](const auto& node) {
    return std::ranges::count_if(node.second, [&](auto cpu) { return free_.contains(cpu); });
  };
  return std::ranges::max_element(numa_nodes_, {}, count_free)->second;
}

/// Moves up to `count` free CPUs of `within` to `taken`. So that few cores are shared between
/// containers, it takes whole cores first, then the rest of those in use, and only then splits one.
void CpuAllotter::take(std::size_t count, const CpuSet& within, CpuSet& taken) {
  enum class Pass : std::uint8_t { whole, in_use, any };
  for (const Pass pass : {Pass::whole, Pass::in_use, Pass::any}) {
    for (const auto& core : topology_.cores) {
      if (count == 0) return;
      std::vector<std::uint32_t> cpus;
      std::ranges::copy_if(core.cpus, std::back_inserter(cpus),
                           [&](auto cpu) { return free_.contains(cpu) && within.contains(cpu); });
      const bool is_whole = cpus.size() == core.cpus.size();
      if (pass == Pass::whole && (!is_whole || cpus.size() > count)) continue;
      if (pass == Pass::in_use && is_whole) continue;
      cpus.resize(std::min(cpus.size(), count));
      count -= cpus.size();
      for (const auto cpu : cpus) taken.insert(free_.extract(cpu));
    }
  }
}

void CpuAllotter::restore(const pb::ContainerRecord& record) {
  for (const auto cpu : parse_cpu_list(record.cores())) {
    if (free_.erase(cpu) > 0) held_[id_of(record.assignment())].insert(cpu);
  }
}

void CpuAllotter::release(ContainerId id) {
  if (auto entry = held_.extract(id)) free_.merge(entry.mapped());
}

CpuGrant CpuAllotter::grant_for(const pb::Launch& launch, const Inventory& inventory,
                                const pb::ContainerRecord& record) const {
  const pb::Assignment& assignment = record.assignment();
  CpuGrant grant{.cores = record.cores()};
  std::int64_t amount = assignment.cpu();
  if (!launch.default_cpu()) {
    grant.quota = grant.cores.empty() ? amount : 0;
    grant.threads = (amount + kWhole - 1) / kWhole;
    amount *= kReservedFactor;
  } else if (!assignment.devices().empty()) {
    amount = std::llround(proportion_of(assignment, inventory) * static_cast<double>(offered_));
    grant.threads = amount / kWhole;
  }
  grant.threads = std::max<std::int64_t>(grant.threads, 1);
  // On a large node one CPU weighs less, so that all of them fit into the kernel's range.
  const std::int64_t weight = std::min(amount * kWeightOfOneCpu / kWhole,
                                       amount * kMaxWeight / (offered_ * kReservedFactor));
  grant.weight = std::clamp<std::int64_t>(weight, 1, kMaxWeight);
  return grant;
}

}  // namespace berth::core
