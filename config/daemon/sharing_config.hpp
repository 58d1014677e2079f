#pragma once

#include "config/yaml_file.hpp"
#include "core/model/settings.hpp"

namespace berth::config {

/// Reads a scheduler's file: its queues, counted resources, profiles and preemption into
/// `settings`, and its other keys through `others`.
Expected<> read_sharing(const Value& root, std::map<std::string, Value::Reader> others,
                        core::SharingSettings& settings);

}  // namespace berth::config
