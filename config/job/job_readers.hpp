#pragma once

// What Berth's job files and Submarine's read alike. Each draft must outlive its reader.

#include "config/job/job_draft.hpp"
#include "config/yaml_file.hpp"

namespace berth::config {

using Readers = std::map<std::string, Value::Reader>;

/// Applies a whole job file. One of Berth's own may also have the keys of `more`.
Expected<> read_job(const Value& root, JobDraft& draft, Readers more = {});

/// The keys "text" and "base64", of which one may give the bytes.
Readers bytes_into(std::string& bytes);

/// A list is the program and its arguments; a single text is a script for the shell.
inline Expected<std::vector<std::string>> read_command(const Value& value) {
  std::vector<std::string> command;
  if (!value.is_list()) command = {"/bin/sh", "-c"};
  const auto add = [&](const Value& word) {
    return word.text().map([&](std::string text) { command.push_back(std::move(text)); });
  };
  return (value.is_list() ? value.each_item(add) : add(value)).map([&] { return command; });
}

inline Value::Reader command_into(GroupDraft& draft) {
  return [&draft](const Value& value) {
    return read_command(value).map([&](const auto& command) {
      draft.set_command(value.is_list() ? command : script_command(command.back()));
    });
  };
}

inline Value::Reader resource_string_into(GroupDraft& draft) {
  return [&draft](const Value& value) {
    return value.with_text([&](const std::string& text) { return draft.set_resources(text); });
  };
}

inline Value::Reader variables_into(SurroundingsDraft& draft) {
  return [&draft](const Value& variables) {
    return variables.each_entry([&](const std::string& name, const Value& value) {
      if (value.is_empty()) return draft.set_variable(name, "");
      return value.with_text(
          [&](const std::string& text) { return draft.set_variable(name, text); });
    });
  };
}

inline Value::Reader waits_into(JobDraft& draft) {
  return [&draft](const Value& value) {
    return value.with_text([&](const std::string& text) {
      return parse_bool(text).map([&](bool waits) { draft.set_waits(waits); });
    });
  };
}

inline Value::Reader image_into(SurroundingsDraft& draft) {
  return [&draft](const Value& value) {
    return value.with_text([&](const std::string& text) {
      const auto path = path_in_image(text);
      return value.check_path(path.value_or("/")).map([&] {
        draft.image = path || value.has_file() ? resolve_image(text, value.folder()) : text;
      });
    });
  };
}

inline Value::Reader items_into(
    SurroundingsDraft& draft,
    Expected<> (SurroundingsDraft::*add)(std::string_view, const std::filesystem::path&)) {
  return [&draft, add](const Value& list) {
    return list.each_item([&](const Value& item) {
      return item.with_text([&](const std::string& text) {
        return item.check_path(text).and_then([&] { return (draft.*add)(text, item.folder()); });
      });
    });
  };
}

}  // namespace berth::config
