#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/model.pb.h"

namespace berth::core {

/// Whether a device may be given to new work.
bool is_usable(const pb::Device& device);

/// What `request` takes when it gets these devices. It names no container and no user.
pb::Assignment assignment_for(const pb::Resources& request, std::vector<pb::DeviceShare> devices);

/// What is free of one node. It is cheap to copy, so that plans can be tried on it.
class Room {
 public:
  [[nodiscard]] const pb::NodeStatus& status() const {
    return status_ ? *status_ : pb::NodeStatus::default_instance();
  }
  void set_status(pb::NodeStatus status) {
    status_ = std::make_shared<const pb::NodeStatus>(std::move(status));
  }

  /// Neither refuses, so what is free can be negative.
  void take(const pb::Assignment& assignment) { count(assignment, 1); }
  void give(const pb::Assignment& assignment) { count(assignment, -1); }

  /// The node with nothing on it. With `mended`, its unhealthy and withheld devices count too.
  [[nodiscard]] Room emptied(bool mended = false) const;

  /// The room inside an empty executor.
  [[nodiscard]] Room inside(const pb::Assignment& executor) const;

  [[nodiscard]] std::int64_t free_cpu() const { return status().cpu() - used_cpu_; }
  [[nodiscard]] std::int64_t free_memory() const { return status().memory_bytes() - used_memory_; }
  [[nodiscard]] std::int64_t free_count(const std::string& resource) const;

  /// What new work can have of the device: nothing unless it is usable.
  [[nodiscard]] std::int64_t free_share(const pb::Device& device) const;

  [[nodiscard]] bool fits(const pb::Resources& request) const;

  /// How many times over it fits, up to `most`, which is at least 1.
  [[nodiscard]] std::uint32_t count_fitting(const pb::Resources& request, std::uint32_t most) const;

  /// The resources that keep `request` from fitting.
  [[nodiscard]] std::vector<std::string> lacks(const pb::Resources& request) const;

  /// The devices that meet `request`, or nothing if any part of it does not fit. See
  /// `choose_devices`.
  [[nodiscard]] std::optional<std::vector<pb::DeviceShare>> pick(
      const pb::Resources& request) const;

  /// Whether exactly this is free.
  [[nodiscard]] bool has_free(const pb::Assignment& assignment) const;

 private:
  void count(const pb::Assignment& assignment, std::int64_t sign);
  [[nodiscard]] bool has_memory(std::int64_t bytes) const {
    return bytes == 0 || bytes <= free_memory();
  }
  [[nodiscard]] bool has_count(const pb::Count& wanted) const {
    return wanted.cluster_wide() || wanted.amount() <= free_count(wanted.name());
  }
  [[nodiscard]] bool has_devices(const pb::DeviceRequest& wanted) const;

  std::shared_ptr<const pb::NodeStatus> status_;
  std::map<std::string, std::int64_t> used_shares_;
  std::map<std::string, std::int64_t> used_counts_;
  std::int64_t used_cpu_ = 0;
  std::int64_t used_memory_ = 0;
  bool mended_ = false;
};

}  // namespace berth::core
