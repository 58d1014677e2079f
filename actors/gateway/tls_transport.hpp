#pragma once

// TLS under CAF's brokers. caf::openssl cannot tell who the peer is, and spins on a half-finished
// handshake.

#include <caf/io/all.hpp>
#include <functional>

#include "net/tls.hpp"

namespace berth::actors {

/// It takes over the descriptor.
caf::io::scribe_ptr make_tls_scribe(caf::actor_system& system, int fd,
                                    std::shared_ptr<net::TlsSession> session);

/// Takes over a listening descriptor. `on_accept` is called in the broker's thread for each
/// connection, just before the broker hears of it.
caf::io::doorman_ptr make_tls_doorman(
    caf::actor_system& system, int fd, net::Credentials credentials,
    std::function<void(std::shared_ptr<net::TlsSession>)> on_accept);

}  // namespace berth::actors
