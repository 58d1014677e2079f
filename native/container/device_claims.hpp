#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "native/cgroup/device_filter.hpp"
#include "native/sys/files.hpp"

namespace berth::native {

/// Host-wide locks that keep two nodes from handing out one real device.
///
/// A claim is a shared lock on a file that names the claimant. Shims inherit it, so it lasts while
/// the node or any of its jobs on the device does, and a restarted node can take it up again.
///
/// Root's claims are in files that nobody else can open. If others can change `folder`, they are in
/// `roots_folder`, and `folder` gets a notice of each: a claim of the same form, which binds the
/// nodes of other users and of earlier releases. There root heeds only what its own daemons hold.
class DeviceClaims {
 public:
  DeviceClaims(std::string folder, std::string instance, std::string state_dir,
               std::string roots_folder = "/run/berth-claims")
      : folder_(std::move(folder)),
        roots_folder_(std::move(roots_folder)),
        instance_(std::move(instance)),
        state_dir_(std::move(state_dir)) {}

  /// Claims the device. The caller repeats this from time to time, since root's node can take a
  /// device from a user's.
  Expected<> claim(const DeviceNumber& number);

  /// Gives up the node's own hold. A shim that has inherited the claim keeps it until its job ends.
  void release(const DeviceNumber& number) { held_.erase(number); }

  /// The descriptors of those of `numbers` that are claimed, with the notices last.
  [[nodiscard]] std::vector<int> descriptors(const std::set<DeviceNumber>& numbers) const;

 private:
  struct Claim {
    std::string path;
    Fd file;
    Fd notice;
  };

  [[nodiscard]] Expected<Claim> take(const std::string& path) const;
  [[nodiscard]] Expected<Fd> post_notice(const std::string& path) const;
  [[nodiscard]] Fd replace_notice(const std::string& path) const;
  [[nodiscard]] bool sign(const Fd& file) const;
  [[nodiscard]] Expected<> check_signature(const Fd& file) const;

  std::string folder_;
  std::string roots_folder_;
  std::string instance_;
  std::string state_dir_;  // It serves only to tell others who has the claim.
  std::map<DeviceNumber, Claim> held_;
};

}  // namespace berth::native
