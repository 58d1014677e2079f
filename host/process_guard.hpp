#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/node/resource_pressure.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/container/container_folder.hpp"

namespace berth::host {

/// Keeps users from taking the process ids that the others need.
///
/// While several users have containers, the containers' limits add up to no more than all may have
/// together. So a fork fails only at its own container's limit, whatever the others do, and even
/// while the node manager is down. A single user is held back by RLIMIT_NPROC instead.
class ProcessGuard {
 public:
  /// Takes in the containers that are running already. `most` is the node's `max_processes`.
  ProcessGuard(const native::Cgroups& cgroups, native::ContainerFolders folders, std::int64_t most);

  struct Limits {
    std::int64_t container = 0;
    std::int64_t user = 0;  ///< With 0 there is none.
  };

  /// This is called before a container starts. Most calls only read two numbers.
  Limits add(const native::Cgroups& cgroups, const std::string& container, const std::string& user);
  void remove(const std::string& container);

  /// This is due every few seconds, and moves the limits to where the processes are.
  void check(const native::Cgroups& cgroups);

 private:
  struct Container {
    std::string user;
    std::int64_t limit = 0;
  };

  void enter(const std::string& container, const std::string& user, std::int64_t limit);
  void set_limit(const native::Cgroups& cgroups, const std::string& container, std::int64_t limit);
  [[nodiscard]] std::vector<core::ContainerUse> measure(const native::Cgroups& cgroups) const;
  void kill_if_short(const native::Cgroups& cgroups) const;
  void divide(const native::Cgroups& cgroups);

  native::ContainerFolders folders_;
  core::ProcessBudget budget_;
  std::map<std::string, Container> containers_;
  std::map<std::string, std::int64_t> users_;  // How many containers each has.
  std::int64_t limits_ = 0;                    // The sum of the containers'.
  std::int64_t beyond_limits_ = 0;  // The ids of shims, and of containers above their limits.
};

}  // namespace berth::host
