#pragma once

// Connections between hosts. An address is HOST:PORT, or [HOST]:PORT for IPv6.

#include "base/failure.hpp"
#include "net/socket.hpp"
#include "net/tls.hpp"

namespace berth::net {

/// As opposed to a socket's path.
inline bool is_network_address(std::string_view address) {
  return address.find('/') == std::string_view::npos && address.find(':') != std::string_view::npos;
}

/// A socket, and its TLS unless it is local.
struct Connection {
  Fd socket;
  std::shared_ptr<TlsSession> tls;

  [[nodiscard]] Transfer read(std::span<char> buffer) const;
  [[nodiscard]] Transfer write(std::string_view bytes) const;
};

/// With no HOST it listens on every address.
Expected<Fd> listen_on_network(const std::string& address);

/// Sends small frames at once, and notices a host that has vanished within a minute.
void tune_for_frames(int tcp_socket);

struct DialError {
  std::string message;
  bool lasting = false;  ///< Trying again will not help.
};

/// Connects, and makes sure that the peer is the scheduler of the credentials' cluster.
tl::expected<Connection, DialError> dial(const std::string& address,
                                         const Credentials& credentials);

}  // namespace berth::net
