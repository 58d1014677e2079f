#pragma once

#include <sys/types.h>

#include "actors/daemon.hpp"

namespace berth::actors {

// ---- To a gateway, besides core::Send and core::Close. It takes over the descriptors. ----

struct Listen {
  int fd = -1;
};

struct Adopt {
  int fd = -1;
};

// ---- From a gateway ----

struct Connected {
  core::ConnectionId connection{};
  uid_t uid = 0;  ///< As the kernel vouches for it.
  gid_t gid = 0;
  bool trusted = false;  ///< Root, or this process's own user.
};

struct Received {
  core::ConnectionId connection{};
  pb::Envelope envelope;
};

/// Comes once for each connection, also after a Close.
struct Disconnected {
  core::ConnectionId connection{};
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Listen)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Adopt)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Connected)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Received)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Disconnected)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Send)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Close)

namespace berth::actors {

using Gateway = caf::typed_actor<caf::reacts_to<Listen>, caf::reacts_to<Adopt>,
                                 caf::reacts_to<core::Send>, caf::reacts_to<core::Close>>;

using GatewayOwner = caf::typed_actor<caf::reacts_to<Connected>, caf::reacts_to<Received>,
                                      caf::reacts_to<Disconnected>>;

/// A broker that turns connections into envelopes and back. A peer that sends anything else loses
/// its connection, and nothing more. So does one that is not trusted, and has too many connections,
/// unanswered requests or unread bytes.
Gateway spawn_gateway(caf::actor_system& system, GatewayOwner owner);

}  // namespace berth::actors
