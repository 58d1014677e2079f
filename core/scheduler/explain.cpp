#include "core/scheduler/explain.hpp"

#include <algorithm>

#include "core/device_choice.hpp"
#include "core/job_spec.hpp"

namespace berth::core {

void Shortage::Obstacle::add(std::string text) {
  if (count++ == 0) example = std::move(text);
}

Shortage::Shortage(Demand demand) : demand_(std::move(demand)) {
  for (const auto& wanted : demand_.resources.devices()) {
    most_free_.add_devices()->set_kind(wanted.kind());
  }
}

void Shortage::add_node(const std::string& name, const Capacity& capacity,
                        const std::string& closed) {
  if (!admits_user(capacity.status(), demand_.uid, demand_.user)) return;
  if (!closed.empty()) {
    closed_nodes_.add(name + ' ' + closed);
    return;
  }
  ++open_nodes_;
  most_free_.set_cpu(std::max(most_free_.cpu(), capacity.free_cpu()));
  most_free_.set_memory_bytes(std::max(most_free_.memory_bytes(), capacity.free_memory()));
  for (int i = 0; i < most_free_.devices_size(); ++i) {
    auto& most = *most_free_.mutable_devices(i);
    std::int64_t whole = 0;
    std::int64_t largest_share = 0;
    for (const auto& device : capacity.status().devices()) {
      if (!suits(device, demand_.resources.devices(i))) continue;
      if (!is_usable(device)) {
        unusable_devices_.add(fmt::format("{} on {} is {}: {}", device.id(), name,
                                          device.healthy() ? "withheld" : "unhealthy",
                                          device.healthy() ? device.withheld() : device.reason()));
      }
      const auto free = capacity.free_share(device);
      whole += free == kWhole ? kWhole : 0;
      largest_share = std::max(largest_share, free);
    }
    most.set_amount(std::max({most.amount(), whole, largest_share}));
  }
}

std::string Shortage::describe() const {
  const auto& wanted = demand_.resources;
  std::vector<std::string> lacking;
  for (int i = 0; i < wanted.devices_size(); ++i) {
    const auto& most = most_free_.devices(i);
    if (most.amount() < wanted.devices(i).amount()) {
      lacking.push_back(fmt::format("{} {}", format_amount(most.amount()), most.kind()));
    }
  }
  if (most_free_.cpu() < wanted.cpu()) lacking.push_back(format_amount(most_free_.cpu()) + " cpu");
  if (most_free_.memory_bytes() < wanted.memory_bytes()) {
    lacking.push_back(format_size(most_free_.memory_bytes()) + " memory");
  }

  std::string text = "needs " + core::describe(wanted);
  if (open_nodes_ > 0 && lacking.empty()) {
    text += "; no one node has all of that free";
  } else if (open_nodes_ > 0) {
    text += fmt::format("; the most free on any node is {}", fmt::join(lacking, ", "));
  }
  for (const auto* obstacle : {&closed_nodes_, &unusable_devices_}) {
    if (obstacle->count > 0) text += "; " + obstacle->example;
    if (obstacle->count > 1) text += fmt::format(" (and {} more)", obstacle->count - 1);
  }
  return text;
}

}  // namespace berth::core
