#pragma once

#include <optional>
#include <vector>

#include "actors/gateway.hpp"
#include "actors/store_actor.hpp"
#include "config/daemon/daemon_config.hpp"
#include "core/scheduler/scheduler.hpp"
#include "http/server.hpp"

namespace berth::actors {

/// Asks for the configuration to be read again. `query` is unset if a signal asked for it.
struct Reload {
  std::optional<core::Query> query;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Reload)

namespace berth::actors {

using Reloadable = caf::typed_actor<caf::reacts_to<Reload>>;

RevocationFiles revocation_files(const config::SchedulerConfig& config);

/// Spawns the actor that hosts the scheduler and its driver. That actor spawns the gateway, and the
/// actors that write and read the store. `running` is the configuration that the daemon began with.
Reloadable spawn_scheduler_actor(caf::actor_system& system, core::Scheduler scheduler,
                                 StoreOnDisk store, config::SchedulerConfig running,
                                 std::vector<Listen> listeners, std::optional<http::Server> web);

}  // namespace berth::actors
