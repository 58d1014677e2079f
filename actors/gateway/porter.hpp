#pragma once

// The slow half of letting a peer in, kept off the I/O thread.

#include <set>

#include "actors/gateway.hpp"

namespace berth::actors {

/// A peer as its transport vouches for it. The porter sends it back, completed.
struct Admission {
  core::ConnectionId connection{};
  core::Caller caller;
  std::string serial;  ///< Of its certificate.
  bool revoked = false;
};

/// Sent whenever the list has changed.
struct Revoked {
  std::set<std::string> serials;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Admission)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Revoked)

namespace berth::actors {

using Porter = caf::typed_actor<caf::reacts_to<Admission>, caf::reacts_to<Tick>>;
using PorterOwner = caf::typed_actor<caf::reacts_to<Admission>, caf::reacts_to<Revoked>>;

/// Finds a local peer's account name, and looks for a remote one's serial at the start of each line
/// of `revoked_file`. While that file cannot be read, its last content counts.
Porter spawn_porter(caf::actor_system& system, PorterOwner owner, std::string revoked_file);

}  // namespace berth::actors
