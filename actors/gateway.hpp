#pragma once

#include <sys/types.h>

#include "actors/daemon.hpp"
#include "actors/gateway/revocations.hpp"
#include "core/model/users.hpp"
#include "net/tls.hpp"

namespace berth::actors {

// ---- To a gateway, besides core::Send and core::Close. It takes over the descriptors. ----

/// A Unix socket takes the place of an earlier one, whose connections stay open.
struct Listen {
  int fd = -1;
  std::optional<net::Credentials> credentials;  ///< For TLS. Without them it is a Unix socket.
  RevocationFiles revocations;
};

/// A connection that this process made itself. Its peer is trusted, and has no limits.
struct Adopt {
  int fd = -1;
  std::shared_ptr<net::TlsSession> tls;
};

/// Wakes the gateway once for all of them.
struct SendAll {
  std::vector<core::Send> messages;
};

// ---- From a gateway ----

/// Comes again before a submission, when what is known of the caller has been looked up anew.
struct Connected {
  core::ConnectionId connection{};
  core::Caller caller;  ///< As the kernel or its certificate vouches for it.
};

struct Received {
  core::ConnectionId connection{};
  pb::Envelope envelope;
  /// It is a client's only open request, so someone waits for it.
  bool urgent = false;
};

/// Comes once for each connection that has had a Connected, also after a Close.
struct Disconnected {
  core::ConnectionId connection{};
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Listen)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Adopt)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::SendAll)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Connected)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Received)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Disconnected)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Send)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Close)

namespace berth::actors {

using Gateway =
    caf::typed_actor<caf::reacts_to<Listen>, caf::reacts_to<Adopt>, caf::reacts_to<core::Send>,
                     caf::reacts_to<SendAll>, caf::reacts_to<core::Close>>;

using GatewayOwner = caf::typed_actor<caf::reacts_to<Connected>, caf::reacts_to<Received>,
                                      caf::reacts_to<Disconnected>>;

/// A broker that turns connections into envelopes and back. A peer that sends anything else loses
/// its connection, and nothing more. So does one that stays silent, whose certificate is revoked,
/// or that is past one of the limits in gateway/limits.hpp.
Gateway spawn_gateway(caf::actor_system& system, GatewayOwner owner);

}  // namespace berth::actors
