#pragma once

#include <string>
#include <vector>

#include "native/container/container_files.hpp"

namespace berth::native {

/// Starts shims, as forks of one waiting `berth-shim`. That costs a fraction of an exec for each,
/// and they stay of the node manager's own release while an upgrade replaces the program's file.
/// The waiting process ends with the node manager, and is started again if it dies. A shim whose
/// container has just ended offers to take the next one, which saves the fork too.
class ShimLauncher {
 public:
  static Expected<ShimLauncher> start(std::string program);

  /// Starts a shim on `plan` in the locked `folder`, and returns a connection to it. The shim also
  /// inherits `further`: the job's namespaces if it has any, and then its claims on devices.
  Expected<Fd> launch(const Fd& folder, const LaunchPlan& plan, const std::vector<int>& further);

 private:
  Expected<> start_process();

  std::string program_;
  pid_t waiting_ = 0;
  Fd requests_;
  // Each idle shim sends a socket here, and waits until that brings a request or is closed.
  Fd offers_;
};

}  // namespace berth::native
