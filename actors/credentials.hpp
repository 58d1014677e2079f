#pragma once

// The daemons' certificates, as a start and `--check-config` load them.

#include <optional>

#include "config/daemon/daemon_config.hpp"
#include "net/tls.hpp"

namespace berth::actors {

/// None for a node on the scheduler's host. Also gives the node its certificate's name, if it has
/// none.
Expected<std::optional<net::Credentials>> load_credentials(config::NodeConfig& config);

/// For a scheduler with `listen`. The list of revoked certificates has to be readable too.
Expected<net::Credentials> load_credentials(const config::SchedulerConfig& config);

}  // namespace berth::actors
