#pragma once

#include <chrono>
#include <string>
#include <tl/expected.hpp>
#include <utility>

#include "base/fd.hpp"

namespace berth::net {

/// The socket is non-blocking, and the error is an errno value.
using SocketResult = tl::expected<Fd, int>;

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
  /// An inotify descriptor. It is kept, since closing one takes milliseconds.
  Fd folder_events_;
};

}  // namespace berth::net
