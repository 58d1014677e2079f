#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "core/node/node.hpp"
#include "native/container/container_folder.hpp"
#include "native/container/task_folders.hpp"

namespace berth::host {

/// Gives containers their staged files and their image. For one with neither it makes no system
/// call. Nothing of an image is read here: berth-image does that, as the job.
class Surroundings {
 public:
  /// What keeps a container from its work. The note is empty once nothing does.
  struct Progress {
    core::ContainerId id;
    std::string note;
    std::string image_digest;
  };

  Surroundings(const config::NodeConfig& config, native::ContainerFolders folders);

  static Expected<> check_image_support(const config::NodeConfig& config);

  [[nodiscard]] const native::TaskFolders& task_folders() const { return task_folders_; }

  /// Makes the task's folder and has `plan` use it. The container's own folder has to exist.
  Expected<> provide(const core::StartContainer& effect, native::LaunchPlan& plan);

  /// For a container that an earlier node manager started.
  void follow(core::ContainerId id);

  /// Whether `poll` may have more to say.
  [[nodiscard]] bool is_following() const { return !starting_.empty(); }

  /// The changes since the last call.
  std::vector<Progress> poll();

  /// Keeps the container's task folder, or puts it in the trash. Returns whether it had one.
  bool retire(core::ContainerId id, bool keep);

  /// Whether the tools for images are still there.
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
  std::map<core::ContainerId, Progress> starting_;  // With what was last said of each.
};

}  // namespace berth::host
