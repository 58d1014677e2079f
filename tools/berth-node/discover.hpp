#pragma once

#include <string>

#include "config/daemon/daemon_config.hpp"

namespace berth::tools {

struct DiscoverOptions {
  std::string plugin;  ///< Empty: all of the node's.
  std::string from;
  bool json = false;
  /// Prints one JSON object with the devices and each plugin's error and warnings, for `berth
  /// doctor`.
  bool report = false;
};

/// Lists devices as a node with this configuration would find them. Returns the exit code.
int discover(const config::NodeConfig& config, const DiscoverOptions& options);

}  // namespace berth::tools
