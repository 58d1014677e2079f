#include "net/network.hpp"
#include "base/host_port.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <charconv>
#include <cstring>

namespace berth::net {
namespace {

using Clock = std::chrono::steady_clock;
using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// For each of a host's addresses, and again for the handshake.
constexpr std::chrono::seconds kDialTimeLimit(5);

tl::unexpected<DialError> passing(std::string message) {
  return tl::unexpected(DialError{std::move(message)});
}

tl::unexpected<DialError> lasting(std::string message) {
  return tl::unexpected(DialError{std::move(message), true});
}

tl::expected<Addresses, DialError> resolve(const std::string& address, int flags) {
  const HostPort parts = split_host_port(address);
  const std::string port(parts.port);
  std::uint16_t number = 0;
  if (std::from_chars(port.data(), port.data() + port.size(), number).ptr !=
          port.data() + port.size() ||
      number == 0) {
    return lasting("write it as HOST:PORT, with a port from 1 to 65535");
  }
  const std::string host(parts.bare_host());
  const addrinfo wanted{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      ::getaddrinfo(host.empty() ? nullptr : host.c_str(), port.c_str(), &wanted, &found);
  if (error != 0) return passing(::gai_strerror(error));
  return Addresses(found, ::freeaddrinfo);
}

Fd socket_for(const addrinfo& address) {
  return Fd(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void set_option(int socket, int level, int option, int value) {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

bool await(const Fd& socket, short events, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  pollfd ready{socket.get(), events, 0};
  return left > 0 && ::poll(&ready, 1, static_cast<int>(left)) != 0;
}

SocketResult connect_tcp(const addrinfo& address) {
  Fd socket = socket_for(address);
  if (!socket ||
      (::connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS)) {
    return tl::unexpected(errno);
  }
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (await(socket, POLLOUT, Clock::now() + kDialTimeLimit))
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return tl::unexpected(error);
  tune_for_frames(socket.get());
  return socket;
}

tl::expected<Connection, DialError> shake_hands(Fd socket, const Credentials& credentials) {
  auto tls = std::make_shared<TlsSession>(credentials, socket.get());
  const auto deadline = Clock::now() + kDialTimeLimit;
  for (Transfer step = tls->handshake(); step.bytes == 0; step = tls->handshake()) {
    if (step.closed())
      return tls->error().empty() ? passing("it closed the connection") : lasting(tls->error());
    if (!await(socket, step.wait_for, deadline)) return passing("it does not answer");
  }
  if (tls->peer().value_or(Identity()).role != Role::scheduler)
    return lasting("its certificate is not a scheduler's");
  return Connection{std::move(socket), std::move(tls)};
}

Transfer outcome(ssize_t moved, short wait_for) {
  if (moved >= 0) return {static_cast<std::size_t>(moved)};
  return errno == EAGAIN || errno == EINTR ? Transfer{0, wait_for} : Transfer{};
}

}  // namespace

Transfer Connection::read(std::span<char> buffer) const {
  return tls ? tls->read(buffer)
             : outcome(::recv(socket.get(), buffer.data(), buffer.size(), 0), POLLIN);
}

Transfer Connection::write(std::string_view bytes) const {
  return tls ? tls->write(bytes)
             : outcome(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT);
}

void tune_for_frames(int tcp_socket) {
  set_option(tcp_socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(tcp_socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(tcp_socket, IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set_option(tcp_socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(tcp_socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 45'000);
}

Expected<Fd> listen_on_network(const std::string& address) {
  const auto addresses = resolve(address, AI_PASSIVE);
  if (!addresses) return tl::unexpected(addresses.error().message);
  const addrinfo* chosen = addresses->get();
  Fd socket = socket_for(*chosen);
  // The IPv6 wildcard takes IPv4 too, where the kernel has it.
  for (const addrinfo* other = chosen; other != nullptr && address.starts_with(':');
       other = other->ai_next) {
    if (Fd both = other->ai_family == AF_INET6 ? socket_for(*other) : Fd()) {
      set_option(both.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
      socket = std::move(both);
      chosen = other;
    }
  }
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (::bind(socket.get(), chosen->ai_addr, chosen->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return tl::unexpected(std::string(strerrordesc_np(errno)));
  }
  return socket;
}

tl::expected<Connection, DialError> dial(const std::string& address,
                                         const Credentials& credentials) {
  if (credentials.identity().role == Role::scheduler) {
    return lasting(
        "the certificate in use is the scheduler's own; issue another with 'berth cert'");
  }
  const auto addresses = resolve(address, 0);
  if (!addresses) return tl::unexpected(addresses.error());
  int error = 0;
  for (const addrinfo* next = addresses->get(); next != nullptr; next = next->ai_next) {
    auto socket = connect_tcp(*next);
    if (socket) return shake_hands(std::move(*socket), credentials);
    error = socket.error();
  }
  return passing(strerrordesc_np(error));
}

}  // namespace berth::net
