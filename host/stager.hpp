#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "core/node/node.hpp"
#include "native/container/container_folder.hpp"
#include "native/container/task_folders.hpp"

namespace berth::host {

/// Gives containers their staged files and their image. It makes no system call for a container
/// that has neither. Nothing of an image is read here: berth-image does that, as the job.
class Stager {
 public:
  /// Says what a container is waiting for, such as its image. The note is empty once it runs.
  struct Progress {
    core::ContainerId id;
    std::string note;
    std::string image_digest;
  };

  Stager(const config::NodeConfig& config, native::ContainerFolders folders);

  static Expected<> check_image_support(const config::NodeConfig& config);

  [[nodiscard]] const native::TaskFolders& task_folders() const { return task_folders_; }

  /// Makes the task's folder and has `plan` use it. The container's own folder has to exist.
  Expected<> provide(const core::StartContainer& effect, native::LaunchPlan& plan);

  /// Has `poll` also report on a container that an earlier node manager started.
  void follow(core::ContainerId id);

  /// Returns whether any container is still preparing its image, so that `poll` is due again.
  [[nodiscard]] bool is_following() const { return !starting_.empty(); }

  /// Returns the progress of each container for which it has changed since the last call.
  std::vector<Progress> poll();

  /// Keeps the container's task folder, or puts it in the trash. Returns whether it had one.
  bool retire(core::ContainerId id, bool keep);

  /// Checks that the tools for images are still installed.
  [[nodiscard]] Expected<> check_tools() const {
    return native::check_image_support(settings_.tool_path);
  }

  /// If the probe needs a task's folder, tries to make one of this name.
  Expected<> probe(const core::ProbeNode& probe, const std::string& name);

 private:
  Expected<> provide_image(const core::StartContainer& effect, const native::Rights& user,
                           native::LaunchPlan& plan);

  config::ContainerImagesConfig settings_;
  native::ContainerFolders folders_;
  native::TaskFolders task_folders_;
  std::string program_;
  std::map<core::ContainerId, Progress> starting_;  // Each has the progress that was last reported.
};

}  // namespace berth::host
