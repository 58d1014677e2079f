#pragma once

// A small process that keeps the scheduler's HTTP port while the scheduler is down, so that no
// other user can listen there and be sent tokens. It closes each connection unread. It ends when
// the port is taken back, or when the scheduler's state folder goes.

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

#include "native/sys/files.hpp"

namespace berth::native {

/// With this first argument, berth-shim is the keeper.
inline constexpr std::string_view kKeepPortMode = "keep-port";

/// This file in the state folder holds the random part of the keeper's address.
inline constexpr const char* kPortKeeperFile = "http-keeper";

/// The keeper inherits these descriptors. The first is a pipe that closes when the scheduler ends.
enum KeeperFd : std::uint8_t { kLifelineFd = 0, kKeptPortFd = 3, kKeeperSocketFd = 4 };

struct KeptPort {
  Fd socket;
  std::string label;
};

/// Starts a keeper, which takes over when this process ends. `label` comes back with the socket.
Expected<> keep_port(const std::string& state_dir, int socket, const std::string& label);

/// Takes the port from its keeper, which then ends. Returns nothing if there is no keeper.
std::optional<KeptPort> take_port_back(const std::string& state_dir);

/// The uid at the other end of a Unix socket.
inline uid_t peer_uid(int socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.uid;
}

/// This is the keeper's main function. Only berth-shim defines it.
void serve_as_port_keeper(const std::string& key_file, const std::string& label);

}  // namespace berth::native
