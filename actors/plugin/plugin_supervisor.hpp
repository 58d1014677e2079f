#pragma once

#include "actors/daemon.hpp"
#include "config/daemon/daemon_config.hpp"
#include "core/node/node_actions.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Rediscover)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::pb::DeviceWork)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::pb::Discovery)

namespace berth::actors {

/// The descriptor on which a plugin's process finds its node manager.
inline constexpr int kPluginSocketFd = 3;

using DiscoverySink = caf::typed_actor<caf::reacts_to<pb::Discovery>>;
using WorkSink = caf::typed_actor<caf::reacts_to<pb::DeviceWork>>;
using PluginSupervisor = WorkSink::extend<caf::reacts_to<core::Rediscover>>;

/// Keeps one plugin running in a child process, asks it for its devices at intervals, and restarts
/// it with back-off when it dies or hangs. Failures reach `sink` as discoveries with an error.
/// Each piece of work goes to `work_sink` once, done or failed; a restart repeats what was under
/// way. For a guard, this is `spawn_guard`.
PluginSupervisor spawn_plugin_supervisor(caf::actor_system& system,
                                         const config::PluginConfig& plugin,
                                         Duration work_time_limit, DiscoverySink sink,
                                         WorkSink work_sink);

}  // namespace berth::actors
