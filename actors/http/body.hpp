#pragma once

#include "actors/http/api.hpp"
#include "config/job_readers.hpp"

namespace berth::http {

/// Reads the body as strictly as a configuration: a JSON object with no other keys than these.
inline client::Result<void> read_body(const Call& call, const config::Readers& readers) {
  const auto read = config::Value::from_json(call.body).and_then([&](const config::Value& root) {
    if (!readers.empty()) return root.read_keys(readers);
    return root.each_entry([](const std::string&, const config::Value& value) {
      return core::Result<>(value.error("this route takes no settings"));
    });
  });
  if (!read) return invalid(read.error());
  return {};
}

inline config::Value::Reader text_into(std::string& target) {
  return [&target](const config::Value& value) {
    return value.text().map([&](std::string text) { target = std::move(text); });
  };
}

}  // namespace berth::http
