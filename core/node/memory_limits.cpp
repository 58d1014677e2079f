#include "core/node/memory_limits.hpp"

#include <fmt/format.h>

#include <utility>

namespace berth::core {
namespace {

bool set_or_erase(std::map<std::string, std::string>& texts, const std::string& key,
                  const std::string& text) {
  return text.empty() ? texts.erase(key) > 0 : std::exchange(texts[key], text) != text;
}

}  // namespace

bool MemoryLimits::covers(const pb::KnownDevice& device) const {
  return policy_ != LimitPolicy::off && device.memory_limit() != pb::MEMORY_LIMIT_NONE;
}

bool MemoryLimits::asks_driver(const pb::KnownDevice& device) const {
  return enforces() && has_unified_cgroups_ && device.memory_limit() == pb::MEMORY_LIMIT_DRIVER;
}

bool MemoryLimits::note_refusal(const std::string& device, const std::string& error) {
  return set_or_erase(refusals_, device, error);
}

bool MemoryLimits::note_doubt(const std::string& device, const std::string& doubt) {
  return set_or_erase(doubts_, device, doubt);
}

void MemoryLimits::show(const Inventory& inventory, pb::NodeStatus& status) const {
  for (auto& device : *status.mutable_devices()) {
    if (device.memory_limit() == pb::MEMORY_LIMIT_NONE) continue;
    if (const auto* known = inventory.find(device.id())) show(*known, device);
  }
  for (const auto& [device, doubt] : doubts_) {
    status.add_warnings(
        fmt::format("a task may exceed its share of the memory of {} unseen: {}", device, doubt));
  }
}

void MemoryLimits::show(const pb::KnownDevice& known, pb::Device& device) const {
  const auto lower_to = [&](pb::MemoryLimit limit, std::string reason) {
    device.set_memory_limit(limit);
    device.set_memory_limit_reason(std::move(reason));
  };
  if (policy_ == LimitPolicy::off) {
    lower_to(pb::MEMORY_LIMIT_NONE, "the node's gpu_memory_limits is off");
  } else if (policy_ == LimitPolicy::warn) {
    lower_to(pb::MEMORY_LIMIT_WARNED, "the node's gpu_memory_limits is warn");
  } else if (known.memory_limit() == pb::MEMORY_LIMIT_DRIVER && !asks_driver(known)) {
    lower_to(pb::MEMORY_LIMIT_WATCHED, "the driver's limit needs the isolation cgroup-v2");
  } else if (const auto refusal = refusals_.find(known.id()); refusal != refusals_.end()) {
    lower_to(pb::MEMORY_LIMIT_WATCHED,
             "the driver did not take the last limit: " + refusal->second);
  }
}

}  // namespace berth::core
