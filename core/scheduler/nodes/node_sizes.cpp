#include "core/scheduler/nodes/node_sizes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/model/device_choice.hpp"
#include "core/model/resource_vector.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// Whether `one` gives up less of the request than `other`. Devices count first, then CPUs.
bool gives_up_less(const pb::Resources& request, const ResourceVector& one,
                   const ResourceVector& other) {
  for (const auto& device : request.devices()) {
    if (one[device.kind()] != other[device.kind()])
      return one[device.kind()] > other[device.kind()];
  }
  return std::pair(one[ResourceVector::kCpu], one[ResourceVector::kMemory]) >
         std::pair(other[ResourceVector::kCpu], other[ResourceVector::kMemory]);
}

}  // namespace

NodeSizes::Size NodeSizes::size_of(const pb::NodeStatus& node) {
  Size size{.cpu = node.cpu(),
            .memory_bytes = node.memory_bytes(),
            .devices_known = !node.discovering() || !node.devices().empty(),
            .allow_root_jobs = node.allow_root_jobs(),
            .remote = node.remote(),
            .only_user = node.only_user()};
  if (node.has_only_uid()) size.only_uid = node.only_uid();
  for (const auto& device : node.devices()) {
    ++size.devices[fmt::format("{} {} {} {} {} {}", device.kind(), device.memory_mib(),
                               device.single_only(), device.whole_only(), device.programmable(),
                               device.model())];
  }
  return size;
}

void NodeSizes::add(const pb::NodeStatus& node) {
  auto& nodes = sizes_[size_of(node)];
  if (nodes.count++ == 0) nodes.example = node;
}

void NodeSizes::remove(const pb::NodeStatus& node) {
  const auto entry = sizes_.find(size_of(node));
  if (entry != sizes_.end() && --entry->second.count == 0) sizes_.erase(entry);
}

pb::Resources NodeSizes::clamp(pb::Resources request, const pb::NodeStatus& node,
                               bool devices_known) {
  request.set_cpu(std::min(request.cpu(), node.cpu()));
  request.set_memory_bytes(std::min(request.memory_bytes(), node.memory_bytes()));
  if (!devices_known) return request;
  for (auto& wanted : *request.mutable_devices()) {
    const auto suitable = [&] {
      return kWhole * std::ranges::count_if(node.devices(), [&](const pb::Device& device) {
               return suits(device, wanted);
             });
    };
    std::int64_t most = suitable();
    if (most == 0 && wanted.amount() > kWhole) {
      wanted.set_amount(kWhole);  // There may be devices that go only one at a time.
      most = suitable();
    }
    wanted.set_amount(std::min(wanted.amount(), most));
  }
  return request;
}

std::string NodeSizes::describe_models(const pb::DeviceRequest& request) const {
  std::set<std::string> models;
  for (const auto& [size, nodes] : sizes_) {
    for (const auto& device : nodes.example.devices()) {
      if (device.kind() != request.kind()) continue;
      models.insert(fmt::format(
          "{}{}{}", device.model().empty() ? "one of no known model" : device.model(),
          device.has_memory_mib() ? fmt::format(" ({}M)", device.memory_mib()) : "",
          request.bitstream().empty() || device.programmable() ? ""
                                                               : ", which Berth cannot program"));
    }
  }
  return models.empty() ? "" : fmt::format("; the cluster has {}", fmt::join(models, "; "));
}

bool NodeSizes::has_personal_node() const {
  return std::ranges::any_of(sizes_,
                             [](const auto& entry) { return entry.first.only_uid.has_value(); });
}

Expected<> NodeSizes::could_hold(const Demand& demand) const {
  Failure refusal(Failure::Code::never_fits, "no node has joined the cluster");
  const ResourceVector asked = ResourceVector::of(demand.resources);
  std::optional<pb::Resources> largest;
  for (const auto& [size, nodes] : sizes_) {
    if (auto admitted = admits_user(nodes.example, demand.uid, demand.user); !admitted) {
      refusal = {Failure::Code::denied, admitted.error().message};
      continue;
    }
    auto fitting = clamp(demand.resources, nodes.example, size.devices_known);
    const ResourceVector amounts = ResourceVector::of(fitting);
    if (amounts == asked) return {};
    if (!largest || gives_up_less(demand.resources, amounts, ResourceVector::of(*largest)))
      largest = std::move(fitting);
  }
  if (!largest) return tl::unexpected(refusal);
  std::string models;
  for (const auto& request : demand.resources.devices()) {
    if (has_requirements(request)) models += describe_models(request);
  }
  const auto is_none = [](const pb::DeviceRequest& request) { return request.amount() == 0; };
  if (!models.empty() && std::ranges::any_of(largest->devices(), is_none)) {
    return fail(Failure::Code::never_fits, "no node could ever hold {}{}",
                describe(demand.resources), models);
  }
  return fail(Failure::Code::never_fits,
              "no node could ever hold {}; the largest request that would fit is {}{}",
              describe(demand.resources), describe(*largest), models);
}

}  // namespace berth::core
