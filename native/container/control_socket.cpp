#include "native/container/control_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include "native/container/container_files.hpp"

namespace berth::native {
namespace {

constexpr int kBacklog = 16;

/// Goes through the descriptor, since a socket's address holds only 107 bytes of path.
sockaddr_un address_in(int folder) {
  sockaddr_un address{AF_UNIX, {}};
  join("/proc/self/fd/" + std::to_string(folder), kControlSocket)
      .copy(&address.sun_path[0], sizeof address.sun_path - 1);
  return address;
}

Fd make_socket() {
  return Fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

}  // namespace

Expected<Fd> listen_in(int folder) {
  ::unlinkat(folder, kControlSocket, 0);
  const auto address = address_in(folder);
  Fd listener = make_socket();
  if (::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), kBacklog) != 0) {
    return cannot("make", "the control socket");
  }
  return listener;
}

Fd connect_in(int folder) {
  const auto address = address_in(folder);
  Fd socket = make_socket();
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return {};
  }
  return socket;
}

}  // namespace berth::native
