#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "base/small_map.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// An amount of each resource, by name and in that resource's own unit: ten-thousandths of CPUs and
/// devices, bytes of memory, or counted units. Amounts may be negative. A resource that is not
/// listed has the amount 0, and none is listed with 0, so equal vectors have equal entries.
///
/// Requests, assignments and nodes become vectors only here. `Room` has its own form, by position,
/// since it has to tell a node's devices apart and is asked far more often.
class ResourceVector {
 public:
  using Entries = SmallMap<std::int64_t>;

  static constexpr std::string_view kCpu = "cpu";
  static constexpr std::string_view kMemory = "memory";
  /// Sums stop growing here. Only a gang that no cluster could hold comes near it.
  static constexpr std::int64_t kMost = std::int64_t{1} << 61;

  ResourceVector() = default;
  ResourceVector(std::initializer_list<Entries::value_type> entries);

  /// Devices are summed by their kind.
  static ResourceVector of(const pb::Resources& request);
  static ResourceVector of(const pb::Assignment& assignment);
  static ResourceVector of(const pb::NodeStatus& node);

  static constexpr bool is_cpu_or_memory(std::string_view resource) {
    return resource == kCpu || resource == kMemory;
  }

  [[nodiscard]] std::int64_t operator[](std::string_view resource) const {
    const auto found = entries_.find(resource);
    return found == entries_.end() ? 0 : found->second;
  }
  [[nodiscard]] bool contains(std::string_view resource) const {
    return entries_.contains(resource);
  }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  /// The pairs of a resource and its amount, in the order of the names.
  [[nodiscard]] Entries::const_iterator begin() const { return entries_.begin(); }
  [[nodiscard]] Entries::const_iterator end() const { return entries_.end(); }

  void set(std::string_view resource, std::int64_t amount);
  /// Makes the resource's amount at least this.
  void raise_to(std::string_view resource, std::int64_t amount);

  void add(std::string_view resource, std::int64_t amount);
  /// Adds `times` times another vector, without making a copy of it.
  void add(const ResourceVector& other, std::int64_t times);
  /// For a caller that counts the assignment's devices one by one.
  void add_without_devices(const pb::Assignment& assignment, std::int64_t times);

  ResourceVector& operator+=(const ResourceVector& other);
  ResourceVector& operator-=(const ResourceVector& other);
  friend ResourceVector operator+(ResourceVector sum, const ResourceVector& other) {
    sum += other;
    return sum;
  }
  friend ResourceVector operator-(ResourceVector difference, const ResourceVector& other) {
    difference -= other;
    return difference;
  }

  bool operator==(const ResourceVector&) const = default;

 private:
  Entries entries_;
};

/// An assignment of the amounts above 0 in a vector that has no devices.
pb::Assignment positive_part_of(const ResourceVector& without_devices);

}  // namespace berth::core
