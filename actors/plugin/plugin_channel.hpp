#pragma once

#include "actors/daemon.hpp"
#include "proto/plugin.pb.h"

namespace berth::actors {

/// Hands a connected socket to a channel that has none.
struct OpenChannel {
  int fd = -1;
};

struct CloseChannel {};

/// Comes once for each OpenChannel, whichever side has closed the socket.
struct ChannelClosed {};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::OpenChannel)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::CloseChannel)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::ChannelClosed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::pb::PluginEnvelope)

namespace berth::actors {

using PluginChannel = caf::typed_actor<caf::reacts_to<OpenChannel>, caf::reacts_to<CloseChannel>,
                                       caf::reacts_to<pb::PluginEnvelope>>;

using PluginChannelOwner =
    caf::typed_actor<caf::reacts_to<pb::PluginEnvelope>, caf::reacts_to<ChannelClosed>>;

/// A broker for one end of the socket between a node manager and a plugin. It closes the socket
/// when the peer sends anything but envelopes, and drops what it is given while it has no socket.
PluginChannel spawn_plugin_channel(caf::actor_system& system, PluginChannelOwner owner);

}  // namespace berth::actors
