#pragma once

#include "config/daemon_config.hpp"
#include "config/yaml_file.hpp"

namespace berth::config {

/// Reads the `plugins` key of a node's configuration. docs/plugins.md describes it.
core::Result<> read_plugins(const Value& value, std::vector<PluginConfig>& plugins);

}  // namespace berth::config
