#include "native/container/task_folders.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "native/container/task_files.hpp"
#include "native/images/image_cache.hpp"
#include "native/sys/process.hpp"
#include "native/sys/trees.hpp"

namespace berth::native {
namespace {

constexpr const char* kTasks = "tasks";
constexpr const char* kImages = "images";
constexpr const char* kTrash = "trash";
constexpr const char* kKept = "kept";
/// Others may pass through, but not list.
constexpr mode_t kPassable = 0711;

/// All beneath it is trusted, so nobody else may have made it or be able to change it.
bool is_ours(const std::string& path) {
  struct stat info {};
  return ::lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == ::geteuid() &&
         (info.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

Expected<> make_folder(const std::string& path, mode_t mode) {
  if (::mkdir(path.c_str(), mode) == 0 ? ::chmod(path.c_str(), mode) == 0 : errno == EEXIST)
    return {};
  return cannot("create", path);
}

bool hand_over(const Fd& file, const Rights& user, mode_t mode) {
  return ::fchmod(file.get(), mode) == 0 &&
         (::geteuid() != 0 || ::fchown(file.get(), user.uid, user.gid) == 0);
}

Expected<> write_for(const Rights& user, int folder, const std::string& name,
                     std::string_view content, mode_t mode) {
  const auto file = open_file(name, O_WRONLY | O_CREAT | O_EXCL, 0600, folder);
  if (!file || !write_all(file->get(), content) || !hand_over(*file, user, mode))
    return cannot("write", name);
  return {};
}

Expected<> folder_for(const Rights& user, int parent, const std::string& name, mode_t mode) {
  if (::mkdirat(parent, name.c_str(), 0700) != 0 && errno != EEXIST) return cannot("create", name);
  const auto folder = open_subfolder(parent, name);
  if (!folder || !hand_over(*folder, user, mode)) return cannot("create", name);
  return {};
}

Expected<> stage_file(const Fd& work, const Rights& user, const FileToStage& file, mode_t umask) {
  const std::string path(file.path);
  const auto names = split(path, '/');
  const auto is_dots = [](std::string_view name) { return name == "." || name == ".."; };
  if (names.empty() || path.starts_with('/') || path.find('\0') != std::string::npos ||
      std::ranges::any_of(names, is_dots)) {
    return fail(fmt::format("'{}' is not a path within the working folder", path));
  }
  for (auto end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
    if (auto made = folder_for(user, work.get(), path.substr(0, end), 0700 | (0777 & ~umask));
        !made) {
      return made;
    }
  }
  return write_for(user, work.get(), path, file.content, (file.executable ? 0777 : 0666) & ~umask);
}

bool move_to_trash(const std::string& path, const std::string& folder) {
  return ::rename(folder.c_str(), join(join(path, kTrash), random_hex(8)).c_str()) == 0;
}

}  // namespace

TaskFolders::TaskFolders(std::string path) : path_(std::move(path)) {
  if (!is_ours(path_)) return;
  for (auto& name : list_folder(join(path_, kTasks))) containers_.insert(std::move(name));
}

std::string TaskFolders::path_of(const std::string& container) const {
  return task_folder_in(path_, container);
}

Expected<> TaskFolders::create(const std::string& container) {
  discard(container);
  return make_folder(path_, kPassable)
      .and_then([&]() -> Expected<> {
        if (is_ours(path_)) return {};
        return fail(fmt::format(
            "{} is not a folder that only the node can change; remove it, or set work_dir", path_));
      })
      .and_then([&] { return make_folder(join(path_, kTrash), 0700); })
      .and_then([&] { return make_folder(join(path_, kTasks), kPassable); })
      .and_then([&] { return make_folder(join(path_, kKept), kPassable); })
      .and_then([&] { return make_folder(path_of(container), kPassable); })
      .map([&] { containers_.insert(container); });
}

Expected<std::string> TaskFolders::stage(const std::string& container, const Rights& user,
                                         std::span<const FileToStage> files, mode_t umask) const {
  std::string path = join(path_of(container), kWorkFolder);
  const auto work =
      make_folder(path, 0700).and_then([&] { return open_subfolder(AT_FDCWD, path); });
  if (!work) return tl::unexpected(work.error());
  std::vector<std::string> paths;
  for (const auto& file : files) {
    paths.emplace_back(file.path);
    if (const auto staged = stage_file(*work, user, file, umask); !staged)
      return fail("cannot stage the job's files: " + staged.error().message);
  }
  // The files are dated back, so that even a change in the first instant shows in a file's time.
  if (auto noted = note_staged_files(path_of(container), (wall_clock_ms() / 1000) - 2, paths);
      !noted)
    return tl::unexpected(noted.error());
  // The folder is handed over last, so that the user can put no link in the way of the files.
  if (!hand_over(*work, user, 0700)) return cannot("hand over", path);
  return path;
}

Expected<> TaskFolders::describe_image(const std::string& container, const Rights& user,
                                       ImageSpec spec) const {
  const std::string folder = path_of(container);
  spec.cache = join(join(path_, kImages), std::to_string(user.uid));
  return make_folder(join(path_, kImages), kPassable)
      .and_then([&] { return folder_for(user, AT_FDCWD, spec.cache, 0700); })
      .and_then([&] { return make_folder(join(folder, kImageMountPoint), kPassable); })
      .and_then([&] { return folder_for(user, AT_FDCWD, join(folder, kImageLayer), 0700); })
      .and_then([&] { return write_for(user, AT_FDCWD, join(folder, kImageStatusFile), "", 0600); })
      .and_then([&] {
        return write_for(user, AT_FDCWD, join(folder, kImageSpecFile), format(spec), 0400);
      });
}

bool TaskFolders::discard(const std::string& container) {
  if (containers_.erase(container) == 0) return false;
  move_to_trash(path_, path_of(container));
  return true;
}

bool TaskFolders::keep(const std::string& container) {
  if (containers_.erase(container) == 0) return false;
  make_folder(join(path_, kKept), kPassable);
  discard_kept(path_, container);
  // The folder's age is counted from its modification time. If it cannot be moved, it stays where
  // it is.
  ::utimensat(AT_FDCWD, path_of(container).c_str(), nullptr, 0);
  ::rename(path_of(container).c_str(), kept_folder_in(path_, container).c_str());
  return true;
}

std::string task_folder_in(const std::string& path, const std::string& container) {
  return join(join(path, kTasks), container);
}

std::string kept_folder_in(const std::string& path, const std::string& container) {
  return join(join(path, kKept), container);
}

std::vector<std::string> kept_containers(const std::string& path) {
  return is_ours(path) ? list_folder(join(path, kKept)) : std::vector<std::string>();
}

void discard_kept(const std::string& path, const std::string& container) {
  move_to_trash(path, kept_folder_in(path, container));
}

Expected<> discard_ended(const std::string& path, const std::string& container) {
  // In the order in which the folder moves, which it may do at any time.
  for (const auto& folder : {task_folder_in(path, container), kept_folder_in(path, container)}) {
    if (move_to_trash(path, folder)) break;
    if (errno != ENOENT) return cannot("remove", folder);
  }
  return {};
}

void empty_trash(const std::string& path) {
  const auto trash = open_subfolder(AT_FDCWD, join(path, kTrash));
  if (!trash || !is_ours(path)) return;
  for (const auto& name : names_in(*trash)) {
    const auto task = open_subfolder(trash->get(), name);
    if (!task) continue;
    for (const auto& part : names_in(*task)) {
      struct stat info {};
      if (::fstatat(task->get(), part.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0)
        remove_tree(task->get(), part, info.st_uid);
    }
    ::unlinkat(trash->get(), name.c_str(), AT_REMOVEDIR);
  }
}

void evict_unused_images(const std::string& path, std::chrono::milliseconds unused_for) {
  const auto images = open_subfolder(AT_FDCWD, join(path, kImages));
  if (!images || !is_ours(path)) return;
  for (const auto& user : names_in(*images)) {
    if (const auto cache = open_subfolder(images->get(), user)) evict_images(*cache, unused_for);
  }
}

}  // namespace berth::native
