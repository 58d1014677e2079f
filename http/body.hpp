#pragma once

#include "config/job/job_readers.hpp"
#include "http/api.hpp"

namespace berth::http {

/// Reads the body as strictly as a configuration: a JSON object with no other keys than these.
inline client::Result<void> read_body(const Call& call, const config::Readers& readers) {
  const auto read = config::Value::from_json(call.body).and_then([&](const config::Value& root) {
    if (!readers.empty()) return root.read_keys(readers);
    return root.each_entry([](const std::string&, const config::Value& value) {
      return Expected<>(value.error("this route takes no settings"));
    });
  });
  if (!read) return invalid(read.error().message);
  return {};
}

inline config::Value::Reader text_into(std::string& target) {
  return [&target](const config::Value& value) {
    return value.text().map([&](std::string text) { target = std::move(text); });
  };
}

/// Returns readers for the keys "command" and "env", as in a job file, which fill in a pb::Exec or
/// a pb::FedTask.
template <class Message>
config::Readers process_into(Message& process) {
  const auto command = [&process](const config::Value& value) {
    return config::read_command(value).map([&](const std::vector<std::string>& words) {
      process.mutable_command()->Assign(words.begin(), words.end());
    });
  };
  const auto variables = [&process](const config::Value& value) {
    config::SurroundingsDraft draft;
    return config::variables_into(draft)(value).map([&] {
      for (const auto& [name, text] : draft.variables)
        process.add_environment(fmt::format("{}={}", name, text));
    });
  };
  return {{"command", command}, {"env", variables}};
}

/// Reads an object such as {"rows": 24, "columns": 80}. Those are also the defaults.
inline Expected<> read_window(const config::Value& value, pb::Window& window) {
  std::uint32_t rows = 24;
  std::uint32_t columns = 80;
  const auto size = config::count_up_to(UINT16_MAX);
  return value
      .read_keys({{"rows", config::parsed(rows, size)}, {"columns", config::parsed(columns, size)}})
      .map([&] {
        window.set_rows(rows);
        window.set_columns(columns);
      });
}

/// Returns readers for the keys "input" and "terminal". They call `console` only if the job asks
/// for one of the two.
inline config::Readers console_into(const std::function<pb::Console&()>& console) {
  const auto input = [console](const config::Value& value) {
    return value.with_text([&](const std::string& text) {
      return config::parse_bool(text).map([&](bool wanted) {
        if (wanted) console();
      });
    });
  };
  const auto terminal = [console](const config::Value& value) {
    return read_window(value, *console().mutable_terminal());
  };
  return {{"input", input}, {"terminal", terminal}};
}

}  // namespace berth::http
