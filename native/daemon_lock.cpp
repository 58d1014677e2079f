#include "native/daemon_lock.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>

#include "native/process.hpp"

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

}  // namespace

Result<Fd> lock_state_folder(const std::string& state_dir) {
  std::error_code error;
  if (std::filesystem::create_directories(state_dir, error)) ::chmod(state_dir.c_str(), 0700);
  if (error) return cannot("create the state folder", state_dir, error.value());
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
