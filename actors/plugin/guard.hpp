#pragma once

#include "actors/plugin/plugin_supervisor.hpp"

namespace berth::actors {

/// The guards that a node with these plugins needs: one for the system's own folders, and one for
/// each vendor's plugin that is told to look elsewhere.
std::vector<config::PluginConfig> guards_for(const std::vector<config::PluginConfig>& plugins);

/// Looks at the known vendors' cards at intervals, and tells `sink` whenever they have changed. It
/// needs no process of its own, since it runs no vendor's code.
PluginSupervisor spawn_guard(caf::actor_system& system, const config::PluginConfig& guard,
                             DiscoverySink sink);

}  // namespace berth::actors
