#include "native/sys/daemon_lock.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>

#include "native/sys/process.hpp"

namespace berth::native {
namespace {

constexpr const char* kLockFile = "lock";
/// A daemon that was just killed keeps its lock until the kernel has torn it down.
constexpr int kDyingOwnerWaitMs = 1000;

struct flock whole_file() {
  struct flock whole {};
  whole.l_type = F_WRLCK;
  return whole;
}

std::optional<pid_t> holder_of(const Fd& file) {
  auto lock = whole_file();
  if (::fcntl(file.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
  return lock.l_pid;
}

bool is_inside(const std::string& path, const std::string& folder) {
  std::error_code ignored;
  const auto rest = std::filesystem::relative(path, folder, ignored);
  return !path.empty() && !rest.empty() && *rest.begin() != "..";
}

Expected<> make_private(const std::string& state_dir, mode_t mode) {
  struct stat info {};
  if (::stat(state_dir.c_str(), &info) == 0 && (info.st_mode & ALLPERMS) == mode) return {};
  if ((info.st_mode & S_ISVTX) != 0) {
    return fail(fmt::format(
        "the state folder {} is shared by all users; set state_dir to a folder inside it",
        state_dir));
  }
  // A daemon still has to start on a disk that has turned read-only.
  if (::chmod(state_dir.c_str(), mode) == 0 || errno == EROFS) return {};
  return cannot("keep other users out of the state folder", state_dir);
}

}  // namespace

Expected<Fd> lock_state_folder(const std::string& state_dir, const std::string& public_path) {
  std::error_code error;
  std::filesystem::create_directories(state_dir, error);
  if (error) return cannot("create the state folder", state_dir, error.value());
  if (auto made = make_private(state_dir, is_inside(public_path, state_dir) ? 0711 : 0700); !made)
    return tl::unexpected(made.error());
  auto file = open_file(join(state_dir, kLockFile), O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  if (!file) return file;
  if (const auto holder = holder_of(*file)) {
    wait_for_exit(open_process(identify(*holder)), kDyingOwnerWaitMs);
  }
  auto lock = whole_file();
  if (::fcntl(file->get(), F_SETLK, &lock) == 0) return file;
  return fail(fmt::format(
      "the state folder {} is in use by process {}; stop that daemon, or set another state_dir",
      state_dir, holder_of(*file).value_or(0)));
}

std::optional<pid_t> state_folder_owner(const std::string& state_dir) {
  const auto file = open_file(join(state_dir, kLockFile), O_RDONLY);
  return file ? holder_of(*file) : std::nullopt;
}

}  // namespace berth::native
