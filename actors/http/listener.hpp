#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "client/socket.hpp"
#include "config/daemon_config.hpp"

namespace berth::http {

struct Listener {
  client::Socket socket;
  std::shared_ptr<SSL_CTX> tls;  ///< Null for plain HTTP, which is only on loopback.
  std::string address;           ///< For a browser.
  std::string warning;
};

core::Result<Listener> open_listener(const config::SchedulerConfig& config);

/// Whether HOST or HOST:PORT can only mean this machine, whatever DNS says.
bool is_loopback(std::string_view authority);

}  // namespace berth::http
