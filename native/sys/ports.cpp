#include "native/sys/ports.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

template <class Address>
bool is_taken(int family, const Address& address) {
  const Fd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Servers set this too, so that the closed connections of an earlier attempt do not count.
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
         errno == EADDRINUSE;
}

}  // namespace

bool is_port_taken(std::uint16_t port) {
  return is_taken(AF_INET, sockaddr_in{.sin_family = AF_INET, .sin_port = htons(port)}) ||
         is_taken(AF_INET6, sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = htons(port)});
}

}  // namespace berth::native
