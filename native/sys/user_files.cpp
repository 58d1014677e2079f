#include "native/sys/user_files.hpp"

#include <poll.h>
#include <sys/fsuid.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>

#include "native/sys/process.hpp"

namespace berth::native {
namespace {

constexpr int kCopyFd = 0;
constexpr int kVerdictFd = 1;

/// The files under /proc have no size, so a user cannot have the child read its own memory.
int check(const struct stat& file, std::int64_t max_bytes) {
  if (!S_ISREG(file.st_mode)) return EINVAL;
  if (file.st_size == 0) return ENODATA;
  return file.st_size > max_bytes ? EFBIG : 0;
}

/// Runs in the fork of a process with threads, so it only makes system calls. Returns an errno
/// value.
int copy_in_child(const Rights& rights, const char* path, std::int64_t max_bytes) {
  if (::geteuid() == 0 &&
      (::syscall(SYS_setgroups, rights.groups.size(), rights.groups.data()) != 0 ||
       ::syscall(SYS_setresgid, rights.gid, rights.gid, rights.gid) != 0)) {
    return errno;
  }
  if (::syscall(SYS_setresuid, rights.uid, rights.uid, rights.uid) != 0) return errno;
  // The file is examined first, because merely opening a device can have effects.
  struct stat file {};
  if (::stat(path, &file) != 0) return errno;
  if (const int error = check(file, max_bytes)) return error;
  const Fd source(::open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  if (!source || ::fstat(source.get(), &file) != 0) return errno;
  if (const int error = check(file, max_bytes)) return error;
  for (off_t left = file.st_size; left > 0;) {
    const ssize_t sent = ::sendfile(kCopyFd, source.get(), nullptr, static_cast<std::size_t>(left));
    if (sent <= 0) return sent == 0 ? EIO : errno;
    left -= sent;
  }
  return 0;
}

}  // namespace

AsUser::AsUser(uid_t uid, gid_t gid) {
  if (::geteuid() != 0) return;
  own_groups_.resize(static_cast<std::size_t>(::getgroups(0, nullptr)));
  own_groups_.resize(static_cast<std::size_t>(
      std::max(0, ::getgroups(static_cast<int>(own_groups_.size()), own_groups_.data()))));
  // The C library's setgroups would change every thread.
  ::syscall(SYS_setgroups, 0, nullptr);
  ::setfsgid(gid);
  ::setfsuid(uid);
}

AsUser::~AsUser() {
  if (::geteuid() != 0) return;
  const int error = errno;  // A caller may be about to report it.
  ::setfsuid(0);
  ::setfsgid(::getegid());
  ::syscall(SYS_setgroups, own_groups_.size(), own_groups_.data());
  errno = error;
}

tl::expected<void, int> copy_as_user(const Rights& rights, const std::string& path, const Fd& copy,
                                     std::int64_t max_bytes, std::chrono::milliseconds time_limit) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return tl::unexpected(errno);
  const Fd verdicts(ends[0]);
  Fd childs_end(ends[1]);
  const pid_t pid = ::fork();
  if (pid < 0) return tl::unexpected(errno);
  if (pid == 0) {
    ::dup2(copy.get(), kCopyFd);
    ::dup2(childs_end.get(), kVerdictFd);
    ::close_range(kVerdictFd + 1, ~0U, 0);
    const int error = copy_in_child(rights, path.c_str(), max_bytes);
    ::_exit(::write(kVerdictFd, &error, sizeof error) < 0 ? 1 : 0);
  }
  childs_end = Fd();
  const Fd child = open_process(identify(pid));
  int error = ETIMEDOUT;
  pollfd answer{verdicts.get(), POLLIN, 0};
  if (::poll(&answer, 1, static_cast<int>(std::min<std::int64_t>(time_limit.count(), INT_MAX))) !=
      1) {
    send_signal(child, SIGKILL);
  } else if (::read(verdicts.get(), &error, sizeof error) != sizeof error) {
    error = EINTR;
  }
  // A child that hangs on a dead file server is not waited for.
  ::waitpid(pid, nullptr, error == ETIMEDOUT ? WNOHANG : 0);
  if (error != 0) return tl::unexpected(error);
  return {};
}

}  // namespace berth::native
