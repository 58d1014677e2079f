#pragma once

// A device has three forms. A plugin answers with a FoundDevice, the node stores a KnownDevice, and
// the scheduler and its clients get a Device. Telemetry travels beside the last two.

#include "proto/plugin.pb.h"

namespace berth::core {

/// The part of a plugin's answer that is worth storing.
pb::KnownDevice known_device(const pb::FoundDevice& found);
pb::PluginRecord plugin_record(const pb::Discovery& found);

/// The device as its plugin describes it, with no telemetry and nothing that the node remembers.
pb::Device shown_device(const pb::KnownDevice& known);

}  // namespace berth::core
