#pragma once

// A device has three forms. A plugin answers with a FoundDevice, the node stores a KnownDevice, and
// the scheduler and its clients get a Device. Telemetry travels beside the last two.

#include <string>
#include <string_view>

#include "proto/plugin.pb.h"

namespace berth::core {

/// The part of a plugin's answer that is worth storing.
pb::KnownDevice known_device(const pb::FoundDevice& found);
pb::PluginRecord plugin_record(const pb::Discovery& found);

/// The answer that would be stored as `known`.
pb::FoundDevice found_device(const pb::KnownDevice& known);

/// The device as its plugin describes it, with no telemetry and nothing that the node remembers.
pb::Device shown_device(const pb::KnownDevice& known);

/// Keeps the device only to be named in the listings. It is not offered, and is part of no rule.
void mark_gone(pb::KnownDevice& device, std::string why);

/// How the ids of cards begin that could not tell their own.
inline constexpr std::string_view kUnidentifiedCard = "unidentified-";
inline constexpr std::string_view kUnreadableKfdNode = "kfd-node-";

/// Whether the id only stood in for the card's own, so that nothing is missing when it has gone.
bool is_placeholder(const pb::KnownDevice& device);

}  // namespace berth::core
