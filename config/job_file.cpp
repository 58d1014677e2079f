#include <set>

#include "config/job_draft.hpp"
#include "config/yaml_file.hpp"
#include "core/text.hpp"

namespace berth::config {
namespace {

/// A list is the program and its arguments; a single text is a script for the shell.
core::Result<> read_command(const Value& value, JobDraft& draft) {
  std::vector<std::string> command;
  if (!value.is_list()) command = {"/bin/sh", "-c"};
  const auto add = [&](const Value& word) {
    return word.text().map([&](std::string text) { command.push_back(std::move(text)); });
  };
  return (value.is_list() ? value.each_item(add) : add(value)).map([&] {
    draft.set_command(command);
  });
}

/// A list means any of them.
core::Result<> read_models(const Value& list, JobDraft& draft) {
  if (list.is_empty()) return list.error("it is empty");
  std::vector<std::string> models;
  return list.each_item([&](const Value& item) {
    return item.with_text([&](const std::string& model) {
      models.push_back(model);
      return draft.set("gpu_model", fmt::to_string(fmt::join(models, ",")));
    });
  });
}

core::Result<> read_variables(const Value& variables, JobDraft& draft) {
  return variables.each_entry([&](const std::string& name, const Value& value) {
    if (value.is_empty()) return draft.set_variable(name, "");
    return value.with_text([&](const std::string& text) { return draft.set_variable(name, text); });
  });
}

/// `kinds` are those that the file has asked for so far, under `devices` or by a key of their own.
core::Result<> read_amount(const std::string& kind, const Value& amount,
                           std::set<std::string>& kinds, JobDraft& draft) {
  if (!kinds.insert(core::to_lower(kind)).second) return amount.error("it is asked for twice");
  return amount.with_text([&](const std::string& text) { return draft.set_devices(kind, text); });
}

}  // namespace

core::Result<> read_job_file(const std::string& file, JobDraft& draft) {
  std::map<std::string, Value::Reader> readers;
  for (const auto& setting : job_settings()) {
    readers.emplace(setting.key, [&](const Value& value) {
      return value.with_text([&](const std::string& text) { return draft.set(setting.key, text); });
    });
  }
  readers["working_dir"] = [&](const Value& value) {
    return value.path().and_then(
        [&](const std::string& path) { return draft.set("working_dir", path); });
  };
  readers["bitstream"] = [&](const Value& value) {
    return value.with_text([&](const std::string& text) {
      return draft.set("bitstream",
                       resolve_bitstream(text, std::filesystem::path(file).parent_path()));
    });
  };
  readers["gpu_model"] = [&](const Value& value) { return read_models(value, draft); };
  readers["command"] = [&](const Value& value) { return read_command(value, draft); };
  readers["env"] = [&](const Value& value) { return read_variables(value, draft); };
  std::set<std::string> kinds;
  const auto read_kind = [&](const std::string& kind, const Value& amount) {
    return read_amount(kind, amount, kinds, draft);
  };
  for (const char* kind : {"gpu", "fpga"}) readers[kind] = std::bind_front(read_kind, kind);
  readers["devices"] = [&](const Value& value) { return value.each_entry(read_kind); };
  return Value::load(file).and_then([&](const Value& root) { return root.read_keys(readers); });
}

}  // namespace berth::config
