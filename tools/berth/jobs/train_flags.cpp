#include "tools/berth/jobs/train_flags.hpp"

#include <array>

#include "tools/berth/jobs/job_flags.hpp"

namespace berth::tools {
namespace {

constexpr std::array<config::JobSetting, 22> kSettings{{
    {"framework", "NAME",
     "tensorflow (default), pytorch (also for Lightning and accelerate) or jax"},
    {"input_path", "PATH", "Replaces %input_path% in the commands"},
    {"checkpoint_path", "PATH",
     "Replaces %checkpoint_path% (default: checkpoints/NAME-ID in the working folder)"},
    {"saved_model_path", "PATH", "Replaces %saved_model_path% (default: the checkpoint path)"},
    {"docker_image", "IMAGE", "The same as --image"},
    {"num_workers", "N", "Workers, the first of which is the chief (default 1)"},
    {"worker_resources", "LIST",
     "Such as memory=4G,vcores=2,gpu=2; --gpu, --cpu and --memory say the same"},
    {"worker_launch_cmd", "SCRIPT", "A script for the shell, in place of a command after --"},
    {"worker_docker_image", "IMAGE", "The workers' own image"},
    {"num_ps", "N", "Parameter servers (default 0)"},
    {"ps_resources", "LIST", "For each parameter server"},
    {"ps_launch_cmd", "SCRIPT", "Their script (default: the workers')"},
    {"ps_docker_image", "IMAGE", "Their own image"},
    {"tensorboard", "", "Run TensorBoard on the checkpoint path while the training runs"},
    {"tensorboard_resources", "LIST", "For TensorBoard"},
    {"tensorboard_docker_image", "IMAGE", "Its own image"},
    {"wait_job_finish", "", "The same as --wait"},
    {"keytab", "FILE", "Ignored, with a warning"},
    {"principal", "NAME", "Ignored, with a warning"},
    {"distribute_keytab", "", "Ignored, with a warning"},
    {"insecure", "", "Ignored, with a warning"},
    {"verbose", "", "Ignored, with a warning"},
}};

config::GroupDraft& role_of(const std::string& key, config::JobDraft& draft) {
  if (key.starts_with("worker_")) return draft.tasks();
  auto& role = key.starts_with("ps_") ? draft.training().server : draft.training().tensorboard;
  return role ? *role : role.emplace();
}

Expected<> apply(const std::string& key, const std::string& text, config::JobDraft& draft) {
  config::TrainingDraft& training = draft.training();
  if (key == "framework" || key.ends_with("_path")) return training.set(key, text);
  if (key.starts_with("num_")) {
    return config::parse_replicas(text).map([&](std::uint32_t count) {
      (key == "num_ps" ? training.servers : training.workers) = count;
    });
  }
  if (key.ends_with("_resources")) return role_of(key, draft).set_resources(text);
  if (key == "docker_image") return draft.set("image", config::resolve_image(text, "."));
  if (key.ends_with("_launch_cmd")) {
    role_of(key, draft).set_command(config::script_command(text));
  } else if (key.ends_with("_docker_image")) {
    role_of(key, draft).surroundings().image = config::resolve_image(text, ".");
  } else if (key == "tensorboard") {
    role_of(key, draft);
  } else if (key == "wait_job_finish") {
    draft.set_waits(true);
  } else {
    draft.surroundings().unsupported.push_back({fmt::format(
        "--{} is ignored: {}", key,
        key == "verbose" ? "'berth show' and --dry-run tell more" : "Berth has no Kerberos")});
  }
  return {};
}

}  // namespace

void add_train_flags(Flags& flags, TrainOptions& training) {
  for (const auto& setting : kSettings) {
    const std::string own = "--" + std::string(setting.key);
    add_setting(flags, own == flag_for(setting.key) ? own : own + ',' + flag_for(setting.key),
                setting, training.settings[std::string(setting.key)]);
  }
  flags.option("--localization", training.localizations, "PATH:LOCAL[:rw]",
               "A file to stage or, with an absolute LOCAL, to mount");
  flags.option("--quicklink", training.quicklinks, "LABEL=URL",
               "A link for 'berth show', such as Notebook=http://chief-0:8888");
  flags.option("--conf", training.confs, "KEY=VALUE", "Ignored, with a warning");
}

Expected<> apply_train_flags(const TrainOptions& options, const std::vector<std::string>& variables,
                             config::JobDraft& draft) {
  config::TrainingDraft& training = draft.training();
  for (const auto& [key, text] : options.settings) {
    if (const auto applied = text ? apply(key, *text, draft) : Expected<>(); !applied)
      return fail("--{}: {}", key, applied.error().message);
  }
  for (const auto& text : options.localizations) {
    if (const auto added = draft.surroundings().add_localization(text, "."); !added)
      return fail("--localization: {}", added.error().message);
  }
  for (const auto& text : options.quicklinks) {
    if (const auto added = training.set("quicklink", text); !added)
      return fail("--quicklink: {}", added.error().message);
  }
  for (const auto& text : options.confs) {
    draft.surroundings().unsupported.push_back(
        {fmt::format("--conf {} is ignored: it is for Hadoop", text.substr(0, text.find('=')))});
  }
  std::map<std::string, std::vector<std::string>> values;
  for (const auto& pair : variables) {
    const auto equals = pair.find('=');
    values[pair.substr(0, equals)].push_back(equals == std::string::npos ? ""
                                                                         : pair.substr(equals + 1));
  }
  for (const auto& [name, parts] : values) {
    if (const auto set = draft.set_variable(name, fmt::to_string(fmt::join(parts, ":"))); !set)
      return fail("--env: {}", set.error().message);
  }
  return {};
}

}  // namespace berth::tools
