#pragma once

// The values that the JSON of the command line and of the HTTP API is made of.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "proto/model.pb.h"

namespace berth::views {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8 come out as U+FFFD. With no `indent` it is one line.
std::string to_text(const Json& json, int indent = -1);

template <class Items>
Json list_json(const Items& items) {
  return std::vector<typename Items::value_type>(items.begin(), items.end());
}

template <class T>
Json value_or_null(bool has_value, const T& value) {
  return has_value ? Json(value) : Json();
}

inline Json text_or_null(const std::string& text) {
  return value_or_null(!text.empty(), text);
}

/// Ten-thousandths as a number, without a point if it is whole.
Json amount_json(std::int64_t amount);

/// Null for a user who is known only by name.
Json uid_json(const pb::User& user);

/// ISO 8601 in UTC; null for 0.
Json time_json(std::int64_t wall_ms);

/// An assignment's devices, as `[{id, kind, share}]`.
Json shares_json(const pb::Assignment& assignment);

/// The fields that `berth devices` and `berth-node discover` share.
Json device_json(const pb::Device& device);

}  // namespace berth::views
