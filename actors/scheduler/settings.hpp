#pragma once

#include "config/daemon/daemon_config.hpp"

namespace berth::actors {

struct Settings {
  core::SchedulerSettings scheduler;
  std::vector<std::string> notices;
};

/// Looks up the members of the queues' groups, which may block.
Settings settings_of(const config::SchedulerConfig& config);

/// Reads the running scheduler's file again. The notices name the changes that need a restart.
Expected<Settings> reload_settings(const config::SchedulerConfig& running);

}  // namespace berth::actors
