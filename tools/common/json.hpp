#pragma once

#include "core/views/json.hpp"

namespace berth::tools {

using views::Json;

/// Prints it with indentation. Bytes that are not UTF-8 come out as U+FFFD.
void print_json(const Json& json);

}  // namespace berth::tools
