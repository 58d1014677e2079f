#pragma once

#include "actors/gateway.hpp"
#include "config/daemon/daemon_config.hpp"

namespace berth::actors {

/// Checks every second whether the scheduler's socket is still at its path, and gives the gateway a
/// new one if it is not. Call it after the first socket has begun to listen.
void spawn_socket_keeper(caf::actor_system& system, const config::SchedulerConfig& config,
                         const Gateway& gateway);

}  // namespace berth::actors
