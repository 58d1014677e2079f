#pragma once

// What tasks need on a node's disk, apart from the state folder, which their users cannot reach:
//   tasks/ID/       the node's; only for a container with staged files or an image
//     work/         the user's: the working folder, with the staged files
//     staged        which files those are; see task_files.hpp
//     image/        the user's: in changes/, all that the task has written to its image
//     filled        there if the task was stopped for filling the disk
//     spec, status  the user's, but not to replace: see image_task.hpp
//     mount/        empty; berth-image mounts on it in a namespace of its own
//   kept/ID/        the same, of a task that has ended and left results
//   images/UID/     the user's: see image_cache.hpp
//   trash/          folders of tasks that are yet to be removed

#include <chrono>
#include <set>
#include <span>
#include <string>

#include "native/images/image_task.hpp"
#include "native/sys/user_files.hpp"

namespace berth::native {

inline constexpr const char* kWorkFolder = "work";
inline constexpr const char* kFilledDiskFile = "filled";

struct FileToStage {
  std::string_view path;
  std::string_view content;
  bool executable = false;
};

class TaskFolders {
 public:
  /// Creates nothing until a task needs it.
  explicit TaskFolders(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(const std::string& container) const;

  /// Returns the containers that have a folder.
  [[nodiscard]] const std::set<std::string>& containers() const { return containers_; }

  /// Makes the container's folder anew. `stage` and `describe_image` then add to it.
  Expected<> create(const std::string& container);

  /// Writes the files, and returns the working folder. The files' modes follow from `umask`.
  [[nodiscard]] Expected<std::string> stage(const std::string& container, const Rights& user,
                                            std::span<const FileToStage> files, mode_t umask) const;

  /// Writes the spec for berth-image, with the user's image cache added to it.
  [[nodiscard]] Expected<> describe_image(const std::string& container, const Rights& user,
                                          ImageSpec spec) const;

  /// Moves the container's folder to the trash, and returns whether it had one.
  bool discard(const std::string& container);

  /// Moves the container's folder among the kept ones, and returns whether it had one.
  bool keep(const std::string& container);

 private:
  std::string path_;
  std::set<std::string> containers_;
};

// These take the path of a TaskFolders. They may be slow, and any one thread may call them.

/// The folder that the container has while it runs.
std::string task_folder_in(const std::string& path, const std::string& container);
std::string kept_folder_in(const std::string& path, const std::string& container);
std::vector<std::string> kept_containers(const std::string& path);
void discard_kept(const std::string& path, const std::string& container);
/// Moves the folder of a container that has ended to the trash, whether or not it is among the kept
/// ones yet. It is no failure if there is none.
Expected<> discard_ended(const std::string& path, const std::string& container);
void empty_trash(const std::string& path);
void evict_unused_images(const std::string& path, std::chrono::milliseconds unused_for);

}  // namespace berth::native
