#include <algorithm>

#include "config/job/job_draft.hpp"
#include "tools/berth/command_lines.hpp"
#include "tools/berth/train_flags.hpp"

namespace berth::tools {
namespace {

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
                     std::initializer_list<std::string_view> left_out = {}) {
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

void add_console(Flags& flags, ConsoleOptions& console) {
  const Flag terminal =
      flags.flag("-t,--pty", console.terminal, "Give it a terminal, as a shell or an editor needs");
  flags.flag("-n,--no-input", console.no_input, "Do not read standard input; it gets /dev/null")
      .excludes(terminal);
}

void add_wait(Flags& flags, bool& wait) {
  flags.flag("--wait", wait, "Then wait for it, and exit as it does");
}

int then_submit(Flags& flags, JobOptions& job) {
  flags.flag("--dry-run", job.dry_run,
             "Check the job and print it as understood; needs no cluster");
  flags.json(job.json);
  add_wait(flags, job.wait);
  return flags.then([&] { return submit_job(job); });
}

int run(Flags& flags) {
  JobOptions job;
  add_job_options(flags, job, {"array", "max_running", "gang", "together", "apart"});
  add_console(flags, job.console);
  return flags.then([&] { return run_job(job); });
}

int submit(Flags& flags) {
  JobOptions job;
  add_job_options(flags, job);
  return then_submit(flags, job);
}

int train(Flags& flags) {
  JobOptions job;
  TrainOptions& training = job.training.emplace();
  for (const auto& setting : train_settings()) {
    const std::string own = "--" + std::string(setting.key);
    add_setting(flags, own == flag_for(setting.key) ? own : own + ',' + flag_for(setting.key),
                setting, training.settings[std::string(setting.key)]);
  }
  flags.option("--localization", training.localizations, "PATH:LOCAL[:rw]",
               "A file to stage or, with an absolute LOCAL, to mount");
  flags.option("--quicklink", training.quicklinks, "LABEL=URL",
               "A link for 'berth show', such as Notebook=http://chief-0:8888");
  flags.option("--conf", training.confs, "KEY=VALUE", "Ignored, with a warning");
  add_job_options(flags, job, {"array", "max_running", "gang"});
  return then_submit(flags, job);
}

int rerun(Flags& flags) {
  bool wait = false;
  add_wait(flags, wait);
  return on_job(flags, Whose::own, [&](std::uint64_t job) { return rerun_job(job, wait); });
}

int exec(Flags& flags) {
  ExecOptions options;
  flags.option("--task", options.task, "TASK", "In this task: an index, or a name such as worker-1")
      .not_empty();
  flags.option("-e,--env", options.variables, "NAME=VALUE", "Set a variable, over the task's own");
  add_console(flags, options.console);
  flags.command(options.command);
  return on_job(
      flags, Whose::own, [&](std::uint64_t job) { return exec_in_job(job, options); },
      kExitNoJobCode);
}

}  // namespace

std::vector<Command> starting_commands() {
  return {
      {"run", "Run a command, with its input and output here, and exit as it does",
       "  berth run --gpu 1 -- python train.py\n"
       "  berth run --gpu 0.25 --memory 4G --time-limit 10m -- ./infer <requests\n"
       "  berth run --gpu 1 --pty -- bash\n\n"
       "Ctrl-C is passed on to the job; a second one kills it.",
       run},
      {"submit", "Queue a job and print its id",
       "  id=$(berth submit --gpu 2 --retries 1 -- python train.py)\n"
       "  berth submit --gpu 1 --array 0-499 --output work-%a.log -- sh -c './work "
       "$BERTH_TASK_INDEX'\n"
       "  berth submit -f job.yaml --dry-run",
       submit},
      {"train", "Queue a distributed training job, and print its id",
       "  berth train --framework pytorch --num_workers 4 --gpu 2 --wait -- torchrun train.py\n"
       "  berth train --num_workers 3 --num_ps 1 --worker_resources memory=8G,vcores=4,gpu=1 \\\n"
       "    --tensorboard --worker_launch_cmd 'python train.py --out %checkpoint_path%'\n"
       "  berth train -f submarine-job.yaml --dry-run",
       train},
      {"rerun", "Queue a job again as it was submitted, and print the new id",
       "  berth rerun 12\n  berth rerun --wait mnist", rerun},
      {"exec", "Run a command inside a running job of yours, under its rules",
       "  berth exec 12 -- nvidia-smi\n  berth exec --pty --task worker-1 mnist -- bash", exec},
  };
}

}  // namespace berth::tools
