#include "net/socket.hpp"
#include "base/backoff.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <filesystem>

namespace berth::net {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr Backoff<milliseconds> kBackoff{milliseconds(10), milliseconds(1000)};

fs::path folder_of(const std::string& path) {
  return fs::path(path).remove_filename() / ".";
}

/// Calls bind or connect. The address goes through a descriptor of the folder, since it holds only
/// 107 bytes of path.
SocketResult attach(const std::string& path, int (*call)(int, const sockaddr*, socklen_t)) {
  const Fd folder(::open(folder_of(path).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return tl::unexpected(errno);
  const auto name =
      fmt::format("/proc/self/fd/{}/{}", folder.get(), fs::path(path).filename().string());
  sockaddr_un address{AF_UNIX, {}};
  if (name.size() >= sizeof address.sun_path) return tl::unexpected(ENAMETOOLONG);
  name.copy(&address.sun_path[0], name.size());
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket ||
      call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return tl::unexpected(errno);
  }
  return socket;
}

}  // namespace

SocketResult listen_at(const std::string& path) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_socket(path, error)) return tl::unexpected(EEXIST);
  if (const auto other = connect_to(path)) {
    // A listener that was just killed still takes a connection, and then drops it.
    pollfd hangup{other->get(), POLLRDHUP, 0};
    if (::poll(&hangup, 1, static_cast<int>(kBackoff.longest.count())) == 0)
      return tl::unexpected(EADDRINUSE);
  }
  const std::string draft = path + ".new";
  ::unlink(draft.c_str());
  auto socket = attach(draft, ::bind);
  if (socket && (::chmod(draft.c_str(), 0666) != 0 || ::listen(socket->get(), SOMAXCONN) != 0 ||
                 ::rename(draft.c_str(), path.c_str()) != 0)) {
    return tl::unexpected(errno);
  }
  return socket;
}

SocketResult connect_to(const std::string& path) {
  return attach(path, ::connect);
}

SocketResult Redialer::connect_within(milliseconds patience) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + patience;
  if (auto socket = connect_to(path_); socket || patience <= milliseconds(0)) return socket;
  if (!folder_events_) folder_events_ = Fd(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  // The pauses are for a folder that cannot be watched, such as one that does not exist yet.
  for (auto pause = kBackoff.first;; pause = kBackoff.after(pause)) {
    ::inotify_add_watch(folder_events_.get(), folder_of(path_).c_str(), IN_MOVED_TO);
    auto socket = connect_to(path_);
    const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
    if (socket || left <= milliseconds(0)) return socket;
    pollfd change{folder_events_.get(), POLLIN, 0};
    ::poll(&change, 1, static_cast<int>(std::min(pause, left).count()));
    std::array<char, 4096> events;
    while (::read(folder_events_.get(), events.data(), events.size()) > 0) {
    }
  }
}

}  // namespace berth::net
