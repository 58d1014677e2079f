#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/container/container_folder.hpp"
#include "native/container/job_namespaces.hpp"
#include "native/container/mount_relay.hpp"

namespace berth::host {

/// Gives the containers of each job the same namespaces, from the start of the first until none of
/// them runs. The jobs' own processes keep those alive, so nothing here has to last.
///
/// Making them would add a tenth to a short task, so those that a job has left as new go to the
/// same user's next job.
class SharedMemory {
 public:
  struct Job {
    native::JobNamespaces namespaces;
    uid_t uid = 0;
    std::set<std::string> containers;
  };

  /// Takes up the namespaces of the containers that are running already.
  SharedMemory(const config::NodeConfig& config, const native::Cgroups& cgroups,
               const native::ContainerFolders& folders);

  /// Why jobs get the host's shared memory against the configuration, if they do.
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }
  [[nodiscard]] const std::map<std::string, Job>& jobs() const { return jobs_; }

  /// Enters the job's namespaces in `manifest`, and returns the descriptors for its shim. There are
  /// none if it is to use the host's.
  Expected<std::vector<int>> join(native::Manifest& manifest);

  /// With the job's last container, it blocks until the kernel has freed the job's files.
  void leave(const std::string& container);

  /// This is due every few seconds while there are containers, and once after the last.
  void drop_spares();

 private:
  Expected<> enable(const config::NodeConfig& config);
  void adopt(const native::Manifest& manifest, const std::vector<pid_t>& processes);
  Expected<native::JobNamespaces> provide(uid_t uid);

  std::optional<native::MountRelay> relay_;
  bool enabled_ = false;
  std::string obstacle_;
  Fd host_mounts_;
  std::map<std::string, Job> jobs_;
  std::map<std::string, std::string> job_of_;  // By container.
  std::multimap<uid_t, native::JobNamespaces> spares_;
};

}  // namespace berth::host
