#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/result.hpp"
#include "proto/wire.pb.h"

namespace berth::devices {

/// Finds one vendor's devices. It runs in a process of its own, so it may block, and even crash.
class Plugin {
 public:
  virtual ~Plugin() = default;

  /// The devices as they are now. A device with a problem is listed as unhealthy; `error` is for
  /// when nothing can be said of any.
  virtual pb::Discovery discover(const pb::Discover& request) = 0;
};

std::vector<std::string> plugin_names();
core::Result<std::unique_ptr<Plugin>> make_plugin(const std::string& name);

/// The plugins that need no settings and whose driver or tool is on this machine.
std::vector<std::string> detect_plugins();

/// Runs the plugin, names it in the answer, and marks the devices that the request excludes.
pb::Discovery run_discovery(Plugin& plugin, const pb::Discover& request);

}  // namespace berth::devices
