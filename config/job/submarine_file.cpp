// The job files of Apache Submarine's `job run`.

#include "config/job/job_readers.hpp"

namespace berth::config {
namespace {

/// Submarine takes a key with no value for one that is not there.
Expected<> read_section(const Value& section, Readers readers) {
  for (auto& [key, reader] : readers) {
    reader = [read = std::move(reader)](const Value& value) {
      return value.is_empty() ? Expected<>() : read(value);
    };
  }
  return section.read_keys(readers);
}

template <class Draft>
Value::Reader text_into(Draft& draft, const char* key) {
  return [&draft, key](const Value& value) {
    return value.with_text([&](const std::string& text) { return draft.set(key, text); });
  };
}

Value::Reader ignored(JobDraft& draft, const char* warning) {
  return [&draft, warning](const Value&) {
    draft.surroundings().unsupported.push_back({warning});
    return Expected<>();
  };
}

Readers surroundings_readers(SurroundingsDraft& draft) {
  return {{"docker_image", image_into(draft)},
          {"envs", variables_into(draft)},
          {"localizations", items_into(draft, &SurroundingsDraft::add_localization)},
          {"mounts", items_into(draft, &SurroundingsDraft::add_mount)}};
}

Expected<> read_configs(const Value& section, JobDraft& draft) {
  Readers readers = surroundings_readers(draft.surroundings());
  for (const char* key : kTrainingPaths) readers[key] = text_into(draft.training(), key);
  readers["quicklinks"] = [&](const Value& links) {
    return links.each_item(text_into(draft.training(), "quicklink"));
  };
  readers["wait_job_finish"] = waits_into(draft);
  return read_section(section, std::move(readers));
}

Expected<> read_role(const Value& section, GroupDraft& role,
                     std::optional<std::uint32_t>& replicas) {
  replicas = 0;
  Readers readers = surroundings_readers(role.surroundings());
  readers["resources"] = resource_string_into(role);
  readers["replicas"] = parsed(replicas, parse_replicas);
  readers["launch_cmd"] = command_into(role);
  return read_section(section, std::move(readers));
}

Expected<> read_security(const Value& section, JobDraft& draft) {
  return read_section(
      section,
      {{"keytab",
        ignored(draft,
                "keytab is ignored: Berth has no Kerberos, and a job runs as its submitter")},
       {"principal", ignored(draft, "principal is ignored: Berth has no Kerberos")},
       {"distribute_keytab",
        ignored(draft, "distribute_keytab is ignored: Berth has no Kerberos")}});
}

bool has_key(const Value& root, const std::string& wanted) {
  bool found = false;
  // An error here is met again, and reported, when the file is read.
  std::ignore = root.each_entry([&](const std::string& key, const Value&) {
    found = found || key == wanted;
    return Expected<>();
  });
  return found;
}

}  // namespace

bool is_submarine_file(const Value& root) {
  return has_key(root, "spec") || has_key(root, "configs");
}

Expected<> read_submarine_file(const Value& root, JobDraft& draft) {
  TrainingDraft& training = draft.training();
  const auto spec = [&](const Value& section) {
    return read_section(
        section, {{"name", text_into(draft, "name")},
                  {"framework", text_into(training, "framework")},
                  {"job_type", ignored(draft, "job_type is ignored, as it is by Submarine")}});
  };
  const auto roles = [&](const Value& section) {
    return read_section(
        section,
        {{"worker",
          [&](const Value& role) { return read_role(role, draft.tasks(), training.workers); }},
         {"ps", [&](const Value& role) {
            return read_role(role, training.server.emplace(), training.servers);
          }}});
  };
  const auto tensorboard = [&](const Value& section) {
    GroupDraft& role = training.tensorboard.emplace();
    return read_section(section, {{"resources", resource_string_into(role)},
                                  {"docker_image", image_into(role.surroundings())}});
  };
  return root
      .read_keys({{"spec", spec},
                  {"configs", [&](const Value& section) { return read_configs(section, draft); }},
                  {"scheduling",
                   [&](const Value& section) {
                     return read_section(section, {{"queue", text_into(draft, "queue")}});
                   }},
                  {"roles", roles},
                  {"security", [&](const Value& section) { return read_security(section, draft); }},
                  {"tensorBoard", tensorboard}})
      .and_then([&] {
        return has_key(root, "configs")
                   ? Expected<>()
                   : root.error("a Submarine job file needs a 'configs' section");
      });
}

}  // namespace berth::config
