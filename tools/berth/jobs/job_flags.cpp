#include "tools/berth/jobs/job_flags.hpp"

#include <algorithm>

namespace berth::tools {

std::string flag_for(std::string_view key) {
  std::string flag = "--" + std::string(key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

Flag add_setting(Flags& flags, const std::string& names, const config::JobSetting& setting,
                 std::optional<std::string>& text) {
  const std::string help(setting.help);
  return setting.placeholder.empty()
             ? flags.flag(names, text, help)
             : flags.option(names, text, std::string(setting.placeholder), help);
}

void add_job_options(Flags& flags, JobOptions& job,
                     std::initializer_list<std::string_view> left_out) {
  for (const auto& setting : config::job_settings()) {
    if (std::ranges::count(left_out, setting.key) > 0) continue;
    Flag flag =
        add_setting(flags, flag_for(setting.key), setting, job.settings[std::string(setting.key)]);
    if (setting.key.starts_with("after_")) flag.joined();
  }
  flags.option("--device", job.devices, "KIND=X", "Devices of another kind");
  flags.option("--resource", job.counted, "NAME=N", "A counted resource that the cluster declares");
  flags.option("--mount", job.mounts, "SOURCE[:TARGET][:rw]",
               "In an image: a file or folder of the node, read-only unless :rw");
  flags.option("--copy", job.copies, "PATH[:NAME]",
               "Run in a folder of its own, with a copy of this file or folder");
  flags.option("-e,--env", job.variables, "NAME=VALUE",
               "Set a variable, over the inherited environment");
  flags.option("-f,--file", job.file, "FILE", "Read the job from a YAML file; flags override it");
  flags.flag("--queue-anyway", job.queue_anyway,
             "Queue the job even if no known node could hold it");
  flags.command(job.command);
}

}  // namespace berth::tools
