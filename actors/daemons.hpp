#pragma once

// The way into each process. No CAF shows here. A call returns only if the start fails: stopping
// a daemon is killing it, so that every stop takes the path that a crash does.

#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"

namespace berth::actors {

Expected<> run_scheduler(const config::SchedulerConfig& config);
Expected<> run_node(config::NodeConfig config);

/// Serves the node manager that started this process, and ends with it.
Expected<> run_plugin(const std::string& name);

/// The configured plugins, or else those that this machine needs.
std::vector<config::PluginConfig> plugins_of(const config::NodeConfig& config);

}  // namespace berth::actors
