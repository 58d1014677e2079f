#pragma once

#include "actors/gateway.hpp"
#include "config/daemon_config.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::pb::Discovery)

namespace berth::actors {

/// The descriptor on which a plugin's process finds its node manager.
inline constexpr int kPluginSocketFd = 3;

using DiscoverySink = caf::typed_actor<caf::reacts_to<pb::Discovery>>;

/// Keeps one plugin running in a child process, asks it for its devices at intervals, and restarts
/// it with back-off when it dies or hangs. Failures reach `sink` as discoveries with an error.
void spawn_plugin_supervisor(caf::actor_system& system, const config::PluginConfig& plugin,
                             DiscoverySink sink);

}  // namespace berth::actors
