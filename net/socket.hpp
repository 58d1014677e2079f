#pragma once

#include <unistd.h>

#include <chrono>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace berth::net {

/// Owns the descriptor of a non-blocking socket.
class Socket {
 public:
  Socket() = default;
  explicit Socket(int fd) : fd_(fd) {}
  Socket(Socket&& other) noexcept : fd_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket() {
    if (fd_ >= 0) ::close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

/// The error is an errno value.
using SocketResult = tl::expected<Socket, int>;

/// Listens at `path`, open to all users. The file appears only once it takes connections, and
/// replaces a dead socket; a live one is EADDRINUSE, and any other file EEXIST.
SocketResult listen_at(const std::string& path);

SocketResult connect_to(const std::string& path);

/// Connects to a socket that may not be there yet, waking the moment it appears.
class Redialer {
 public:
  explicit Redialer(std::string path) : path_(std::move(path)) {}

  SocketResult connect_within(std::chrono::milliseconds patience);

 private:
  std::string path_;
  Socket
      folder_events_;  // An inotify descriptor. It is kept, since closing one takes milliseconds.
};

}  // namespace berth::net
