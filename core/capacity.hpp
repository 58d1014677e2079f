#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/ids.hpp"
#include "core/result.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// Whether a device may be given to new work.
bool is_usable(const pb::Device& device);

/// "drained by NAME: REASON"
std::string describe(const pb::DrainOrder& drain);

/// Why the node does not run this user's jobs, if it does not.
Result<> admits_user(const pb::NodeStatus& node, std::uint32_t uid, const std::string& name = {});

/// What one node has and who holds it. The scheduler picks from it and the node checks the pick
/// against its own, so both count the same way.
class Capacity {
 public:
  [[nodiscard]] const pb::NodeStatus& status() const { return status_; }
  void set_status(pb::NodeStatus status) { status_ = std::move(status); }

  [[nodiscard]] const std::map<ContainerId, pb::Assignment>& held() const { return held_; }

  /// Records a fact, so it never refuses. Holding a container twice counts it once.
  void hold(const pb::Assignment& assignment);
  void release(ContainerId id);

  [[nodiscard]] std::int64_t free_cpu() const { return status_.cpu() - used_cpu_; }
  [[nodiscard]] std::int64_t free_memory() const { return status_.memory_bytes() - used_memory_; }

  /// What new work can have of the device: nothing unless it is usable.
  [[nodiscard]] std::int64_t free_share(const pb::Device& device) const;

  /// The devices that meet `request`, or nothing if any part of it does not fit. See
  /// `choose_devices`.
  [[nodiscard]] std::optional<std::vector<pb::DeviceShare>> pick(
      const pb::Resources& request) const;

  /// Why `assignment` cannot be added, if it cannot.
  [[nodiscard]] Result<> check(const pb::Assignment& assignment) const;

 private:
  void count(const pb::Assignment& assignment, std::int64_t sign);

  pb::NodeStatus status_;
  std::map<ContainerId, pb::Assignment> held_;
  std::map<std::string, std::int64_t> used_shares_;
  std::int64_t used_cpu_ = 0;
  std::int64_t used_memory_ = 0;
};

}  // namespace berth::core
