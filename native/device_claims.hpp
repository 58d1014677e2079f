#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "native/device_filter.hpp"
#include "native/files.hpp"

namespace berth::native {

/// Host-wide locks that keep two nodes from handing out one real device.
///
/// A claim is a shared lock on a file that names the claimant. Shims inherit it, so it lasts while
/// the node or any of its jobs on the device does, and a restarted node can take it up again.
class DeviceClaims {
 public:
  DeviceClaims(std::string folder, std::string instance, std::string state_dir)
      : folder_(std::move(folder)),
        instance_(std::move(instance)),
        state_dir_(std::move(state_dir)) {}

  Result<> claim(const DeviceNumber& number);

  /// The descriptors of those of `numbers` that are claimed.
  [[nodiscard]] std::vector<int> descriptors(const std::set<DeviceNumber>& numbers) const;

 private:
  std::string folder_;
  std::string instance_;
  std::string state_dir_;  // Only to tell others who has the claim.
  std::map<DeviceNumber, Fd> held_;
};

}  // namespace berth::native
