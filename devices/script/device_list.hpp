#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "proto/plugin.pb.h"

namespace berth::devices {

inline constexpr std::size_t kMaxListBytes = std::size_t{1} << 20;

/// Reads any of the three forms in docs/plugins/script.md: the output of a Spark discovery script,
/// a Spark resources file, or Berth's own. `kind`, unless empty, is what to take from a resources
/// file and what to expect of the others. An error begins with its place in the text.
Expected<std::vector<pb::FoundDevice>> parse_device_list(std::string_view text,
                                                         const std::string& kind);

}  // namespace berth::devices
