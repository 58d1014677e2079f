#pragma once

#include "core/views/json.hpp"

namespace berth::tools {

using views::amount_json;
using views::device_json;
using views::Json;
using views::list_json;
using views::shares_json;
using views::text_or_null;
using views::time_json;
using views::uid_json;
using views::value_or_null;

/// Bytes that are not UTF-8 come out as U+FFFD.
void print_json(const Json& json);

}  // namespace berth::tools
