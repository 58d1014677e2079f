#pragma once

#include "config/daemon/daemon_config.hpp"
#include "config/yaml_file.hpp"

namespace berth::config {

/// Reads the `plugins` key of a node's configuration. docs/plugins.md describes it.
Expected<> read_plugins(const Value& value, std::vector<PluginConfig>& plugins);

}  // namespace berth::config
