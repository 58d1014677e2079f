#include <google/protobuf/stubs/strutil.h>

#include <memory>
#include <set>

#include "base/text.hpp"
#include "config/job/job_readers.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::config {
namespace {

/// Far above the limit of a job, which `normalize` names.
constexpr int kMaxStagesRead = 1000;

template <class Draft>
Value::Reader setter(Draft& draft, std::string_view key) {
  return [&draft, key](const Value& value) {
    return value.with_text([&](const std::string& text) { return draft.set(key, text); });
  };
}

/// For a setting whose flag takes a list with commas.
template <class Draft>
Value::Reader list_setter(Draft& draft, std::string_view key) {
  return [&draft, key](const Value& list) -> Expected<> {
    if (list.is_empty()) return list.error("it is empty");
    std::vector<std::string> items;
    return list
        .each_item([&](const Value& item) {
          return item.text().map([&](std::string text) { items.push_back(std::move(text)); });
        })
        .and_then([&]() -> Expected<> {
          const auto set =
              items.empty() ? Expected<>() : draft.set(key, fmt::to_string(fmt::join(items, ",")));
          return set ? set : list.error(set.error().message);
        });
  };
}

Readers shape_readers(GroupDraft& draft) {
  Readers readers;
  for (const auto& setting : job_settings()) {
    if (setting.scope == JobSetting::Scope::shape)
      readers.emplace(setting.key, setter(draft, setting.key));
  }
  for (const char* key : {"gpu_model", "fpga_model"}) readers[key] = list_setter(draft, key);
  readers["bitstream"] = [&draft](const Value& value) {
    return value.with_text([&](const std::string& text) {
      const bool is_path = text.find('/') != std::string::npos;
      if (!is_path && !value.has_file()) return draft.set("bitstream", text);
      return value.check_path(text).and_then(
          [&] { return draft.set("bitstream", resolve_bitstream(text, value.folder())); });
    });
  };
  // A kind may be asked for under `devices` or by a key of its own, but not both.
  const auto read_kind = [&draft, kinds = std::make_shared<std::set<std::string>>()](
                             const std::string& kind, const Value& amount) -> Expected<> {
    if (!kinds->insert(to_lower(kind)).second) return amount.error("it is asked for twice");
    return amount.with_text([&](const std::string& text) { return draft.set_devices(kind, text); });
  };
  for (const char* kind : {"gpu", "fpga"}) readers[kind] = std::bind_front(read_kind, kind);
  readers["devices"] = [read_kind](const Value& value) { return value.each_entry(read_kind); };
  readers["resources"] = [&draft](const Value& value) {
    if (!value.is_map() && !value.is_empty()) return resource_string_into(draft)(value);
    return value.each_entry([&](const std::string& name, const Value& quantity) {
      return quantity.with_text(
          [&](const std::string& text) { return draft.set_counted(name, text); });
    });
  };
  return readers;
}

Readers task_readers(GroupDraft& draft) {
  Readers readers = shape_readers(draft);
  for (const auto& setting : job_settings()) {
    if (setting.scope == JobSetting::Scope::tasks)
      readers.emplace(setting.key, setter(draft, setting.key));
  }
  readers["tasks"] = setter(draft, "tasks");
  readers["command"] = command_into(draft);
  return readers;
}

Expected<> read_given_file(const Value& value, JobDraft& job, SurroundingsDraft& draft) {
  pb::StagedFile file;
  bool executable = false;
  Readers readers = bytes_into(*file.mutable_content());
  readers["name"] = [&](const Value& name) {
    return name.text().map([&](std::string text) { file.set_path(std::move(text)); });
  };
  readers["executable"] = parsed(executable, parse_bool);
  if (auto read = value.read_keys(readers); !read) return read;
  if (!core::is_inner_path(file.path()))
    return value.error("a file needs a name inside the working folder, such as data/input.csv");
  file.set_executable(executable);
  pb::Staging& staging = draft.files.emplace_back();
  staging.set_target(file.path());
  staging.set_source(job.add_given_file(std::move(file)));
  return {};
}

/// With no job file there is no folder to take files from, so the job brings them along.
Value::Reader files_into(JobDraft& job, SurroundingsDraft& draft) {
  return [&](const Value& list) {
    if (list.has_file()) return items_into(draft, &SurroundingsDraft::add_file)(list);
    return list.each_item([&](const Value& item) -> Expected<> {
      if (item.is_map()) return read_given_file(item, job, draft);
      return item.error(R"(no path can be staged here; send {"name": ..., "text": ...})");
    });
  };
}

void add_surroundings(JobDraft& job, SurroundingsDraft& draft, Readers& readers) {
  readers["image"] = image_into(draft);
  readers["env"] = variables_into(draft);
  readers["mounts"] = items_into(draft, &SurroundingsDraft::add_mount);
  readers["files"] = files_into(job, draft);
}

Expected<> read_role(const Value& value, JobDraft& job, GroupDraft& draft,
                     std::optional<std::uint32_t>* replicas) {
  Readers readers = shape_readers(draft);
  add_surroundings(job, draft.surroundings(), readers);
  readers["command"] = command_into(draft);
  if (replicas != nullptr) readers["replicas"] = parsed(*replicas, parse_replicas);
  return value.read_keys(readers);
}

void add_training(JobDraft& draft, Readers& readers) {
  const auto setting = [&draft](const char* key) {
    return [&draft, key](const Value& value) { return setter(draft.training(), key)(value); };
  };
  readers["framework"] = setting("framework");
  for (const char* key : kTrainingPaths) readers[key] = setting(key);
  readers["quicklinks"] = [setting](const Value& links) {
    return links.each_item(setting("quicklink"));
  };
  readers["roles"] = [&draft](const Value& roles) {
    TrainingDraft& training = draft.training();
    return roles.read_keys({
        {"worker",
         [&](const Value& role) {
           return read_role(role, draft, draft.tasks(), &training.workers);
         }},
        {"ps",
         [&](const Value& role) {
           return read_role(role, draft, training.server.emplace(), &training.servers);
         }},
        {"tensorboard",
         [&](const Value& role) {
           return read_role(role, draft, training.tensorboard.emplace(), nullptr);
         }},
    });
  };
}

Expected<> read_executors(const Value& value, GroupDraft& draft) {
  Readers readers = shape_readers(draft);
  readers["count"] = setter(draft, "tasks");
  for (const char* key : {"together", "apart"}) readers[key] = setter(draft, key);
  return value.read_keys(readers);
}

Expected<> read_stage(const Value& value, JobDraft& job, StageDraft& stage) {
  Readers readers = task_readers(stage.tasks);
  add_surroundings(job, stage.tasks.surroundings(), readers);
  for (const char* key : {"name", "barrier"}) readers[key] = setter(stage.tasks, key);
  readers["gang"] = [](const Value& gang) {
    return Expected<>(gang.error("a single stage is made a gang by 'barrier'"));
  };
  readers["after"] = [&](const Value& names) {
    return names.each_item(setter(stage.tasks, "after"));
  };
  readers["executors"] = [&](const Value& own) {
    return read_executors(own, stage.executors.emplace());
  };
  return value.read_keys(readers);
}

/// A list of stages, or a map from their names.
Expected<> read_stages(const Value& stages, JobDraft& draft) {
  int count = 0;
  const auto read = [&](const std::string& name, const Value& value) -> Expected<> {
    if (++count > kMaxStagesRead) return stages.error("there are too many");
    StageDraft& stage = draft.add_stage();
    if (const auto named = stage.tasks.set("name", name); !named)
      return value.error(named.error().message);
    return read_stage(value, draft, stage);
  };
  const auto read_unnamed = [&](const Value& value) {
    return read(fmt::format("stage-{}", count + 1), value);
  };
  return (stages.is_list() ? stages.each_item(read_unnamed) : stages.each_entry(read))
      .and_then([&] { return count > 0 ? Expected<>() : stages.error("it is empty"); });
}

}  // namespace

Expected<> read_shape(const Value& value, GroupDraft& draft) {
  Readers readers = shape_readers(draft);
  readers.erase("profile");
  return value.read_keys(readers);
}

Readers bytes_into(std::string& bytes) {
  const auto read = [&bytes, given = std::make_shared<bool>()](bool encoded,
                                                               const Value& value) -> Expected<> {
    if (std::exchange(*given, true)) return value.error("give either 'text' or 'base64'");
    auto text = value.text();
    if (!text) return tl::unexpected(text.error());
    if (!encoded) {
      bytes = std::move(*text);
    } else if (!google::protobuf::Base64Unescape(*text, &bytes)) {
      return value.error("it is not valid Base64");
    }
    return {};
  };
  return {{"text", std::bind_front(read, false)}, {"base64", std::bind_front(read, true)}};
}

Expected<> read_job(const Value& root, JobDraft& draft, Readers more) {
  Readers readers = task_readers(draft.tasks());
  readers.merge(more);
  for (const auto& setting : job_settings())
    readers.try_emplace(std::string(setting.key), setter(draft, setting.key));
  for (const char* key : {"after_ok", "after_any"}) readers[key] = list_setter(draft, key);
  readers["working_dir"] = [&](const Value& value) {
    return value.path().and_then(
        [&](const std::string& path) { return draft.set("working_dir", path); });
  };
  add_surroundings(draft, draft.surroundings(), readers);
  add_training(draft, readers);
  readers["wait"] = waits_into(draft);
  readers["executors"] = [&](const Value& value) {
    return read_executors(value, draft.executors());
  };
  readers["stages"] = [&](const Value& value) { return read_stages(value, draft); };
  return is_submarine_file(root) ? read_submarine_file(root, draft) : root.read_keys(readers);
}

Expected<> read_job_file(const std::string& file, JobDraft& draft) {
  return Value::load(file).and_then([&](const Value& root) { return read_job(root, draft); });
}

}  // namespace berth::config
