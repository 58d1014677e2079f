#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "config/daemon/daemon_config.hpp"
#include "net/socket.hpp"

namespace berth::http {

struct Listener {
  Fd socket;
  std::shared_ptr<SSL_CTX> tls;  ///< It is null for plain HTTP, which is only on loopback.
  std::string address;           ///< The URL that a browser opens.
  std::string warning;
};

Expected<Listener> open_listener(const config::SchedulerConfig& config);

/// Whether HOST or HOST:PORT can only mean this machine, whatever DNS says.
bool is_loopback(std::string_view authority);

}  // namespace berth::http
