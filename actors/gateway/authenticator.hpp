#pragma once

// The part of admitting a peer that can block, and so must stay off the I/O thread.

#include <set>

#include "actors/gateway.hpp"

namespace berth::actors {

/// A peer as its transport vouches for it. The authenticator sends it back, completed.
struct Admission {
  core::ConnectionId connection{};
  core::Caller caller;
  bool again = false;  ///< It has been admitted before, and has its name from then.
  std::optional<pb::Envelope> refusal;
};

/// Sent whenever the list has changed.
struct Revoked {
  std::set<std::string> serials;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Admission)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Revoked)

namespace berth::actors {

using Authenticator = caf::typed_actor<caf::reacts_to<Admission>, caf::reacts_to<Tick>>;
using AuthenticatorOwner = caf::typed_actor<caf::reacts_to<Admission>, caf::reacts_to<Revoked>>;

/// Looks up a peer's account and groups, and whether its certificate is revoked.
Authenticator spawn_authenticator(caf::actor_system& system, AuthenticatorOwner owner,
                                  RevocationFiles files);

}  // namespace berth::actors
