#include "core/model/resource_vector.hpp"

#include <algorithm>

#include "base/amounts.hpp"

namespace berth::core {
namespace {

/// Requests, assignments and nodes have the same fields for all but their devices.
template <class Message>
void add_shared_fields(ResourceVector& sum, const Message& message, std::int64_t times = 1) {
  sum.add(ResourceVector::kCpu, times * message.cpu());
  sum.add(ResourceVector::kMemory, times * message.memory_bytes());
  for (const auto& counted : message.counted()) sum.add(counted.name(), times * counted.amount());
}

}  // namespace

ResourceVector::ResourceVector(std::initializer_list<Entries::value_type> entries) {
  for (const auto& [resource, amount] : entries) add(resource, amount);
}

ResourceVector ResourceVector::of(const pb::Resources& request) {
  ResourceVector sum;
  add_shared_fields(sum, request);
  for (const auto& device : request.devices()) sum.add(device.kind(), device.amount());
  return sum;
}

ResourceVector ResourceVector::of(const pb::Assignment& assignment) {
  ResourceVector sum;
  add_shared_fields(sum, assignment);
  for (const auto& device : assignment.devices()) sum.add(device.kind(), device.share());
  return sum;
}

ResourceVector ResourceVector::of(const pb::NodeStatus& node) {
  ResourceVector sum;
  add_shared_fields(sum, node);
  for (const auto& device : node.devices()) sum.add(device.kind(), kWhole);
  return sum;
}

void ResourceVector::set(std::string_view resource, std::int64_t amount) {
  if (amount == 0) {
    entries_.erase(resource);
  } else {
    entries_[resource] = amount;
  }
}

void ResourceVector::raise_to(std::string_view resource, std::int64_t amount) {
  if (amount > (*this)[resource]) set(resource, amount);
}

void ResourceVector::add(std::string_view resource, std::int64_t amount) {
  if (amount == 0) return;
  std::int64_t& total = entries_[resource];
  total = std::min(kMost, total + amount);
  if (total == 0) entries_.erase(resource);
}

void ResourceVector::add(const ResourceVector& other, std::int64_t times) {
  // Entries must not be erased from the vector that is being read.
  if (&other == this && times == -1) {
    entries_ = {};
    return;
  }
  for (const auto& [resource, amount] : other)
    add(resource, times > 1 && amount > kMost / times ? kMost : amount * times);
}

void ResourceVector::add_without_devices(const pb::Assignment& assignment, std::int64_t times) {
  add_shared_fields(*this, assignment, times);
}

ResourceVector& ResourceVector::operator+=(const ResourceVector& other) {
  add(other, 1);
  return *this;
}

ResourceVector& ResourceVector::operator-=(const ResourceVector& other) {
  add(other, -1);
  return *this;
}

pb::Assignment positive_part_of(const ResourceVector& without_devices) {
  pb::Assignment part;
  for (const auto& [resource, amount] : without_devices) {
    if (amount < 0) continue;
    if (resource == ResourceVector::kCpu) {
      part.set_cpu(amount);
    } else if (resource == ResourceVector::kMemory) {
      part.set_memory_bytes(amount);
    } else {
      pb::Count& counted = *part.add_counted();
      counted.set_name(resource);
      counted.set_amount(amount);
    }
  }
  return part;
}

}  // namespace berth::core
