#pragma once

// Applies the configuration's names to what jobs and nodes say: profiles, counted resources, queues
// and attributes.

#include <string>
#include <vector>

#include "core/model/settings.hpp"
#include "core/model/users.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// Merges in the job's profiles and works out its counted resources. Returns what it has changed
/// without that being an error.
Expected<std::vector<std::string>> resolve_resources(const SharingSettings& settings,
                                                     pb::JobSpec& spec);

/// Gives a training job its framework's default image, unless it says "none".
void resolve_images(const SharingSettings& settings, pb::JobSpec& spec);

/// Null for a queue that is not configured.
const QueueSettings* find_queue(const SharingSettings& settings, const std::string& name);

bool may_use(const QueueSettings& queue, const Caller& caller);

/// The queue that the job names, or else the caller's default, if the caller may put it there.
Expected<std::string> choose_queue(const SharingSettings& settings, const Caller& caller,
                                   const pb::JobSpec& spec);

/// A node as placement and listings see it: with its drains, all its attributes, and the amounts of
/// its counted resources.
pb::NodeStatus effective_status(const SharingSettings& settings, const pb::NodeRecord& node);

/// An amount of any resource, without its name.
std::string format_resource(const SharingSettings& settings, const std::string& resource,
                            std::int64_t amount);

}  // namespace berth::core
