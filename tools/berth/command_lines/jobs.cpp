#include "tools/berth/command_lines.hpp"

namespace berth::tools {
namespace {

int on_jobs(Flags& flags, const std::function<int(const std::vector<std::uint64_t>&)>& run) {
  std::vector<std::string> jobs;
  flags.option("JOB", jobs, "", "Their ids, or the names of your own").required().names_job();
  return flags.then([&] {
    const auto ids = find_jobs(jobs);
    return ids ? run(*ids) : 1;
  });
}

int wait(Flags& flags) {
  return on_job(flags, Whose::awaited, wait_for_job, kExitNoJobCode);
}

int cancel(Flags& flags) {
  bool kill = false;
  flags.flag("--kill", kill, "Skip the grace period");
  return on_jobs(flags, [&](const auto& jobs) { return cancel_jobs(jobs, kill); });
}

int hold(Flags& flags) {
  return on_jobs(flags, hold_jobs);
}

int logs(Flags& flags) {
  LogOptions options;
  flags.flag("-f,--follow", options.follow, "Go on until the job ends");
  flags
      .option("--task", options.task, "TASK",
              "Only this task: an index, or a name such as worker-1")
      .not_empty();
  flags.flag("--prefix", options.prefix,
             "Begin each line with its task's name, and follow all at once, as for training jobs");
  flags.option("--stage", options.stage, "NAME", "Only this stage or role").not_empty();
  return on_job(flags, Whose::anyones, [&](std::uint64_t job) { return print_logs(job, options); });
}

int fetch(Flags& flags) {
  FetchOptions options;
  std::string job;
  flags.option("JOB", job, "", "The job's id, or its name").required().names_job();
  flags.option("DIR", options.folder, "", "Where to put them (default: a folder job-ID here)");
  flags
      .option("--task", options.task, "TASK",
              "Only this task: an index, or a name such as worker-1")
      .not_empty();
  flags.option("--stage", options.stage, "NAME", "Only this stage or role").not_empty();
  flags.number("--attempt", options.attempt, 1, UINT32_MAX,
               "This attempt's, in place of the newest that left files");
  flags.flag("--list", options.list, "Only list them");
  flags.flag("--force", options.force, "Replace files here that have other contents");
  return flags.then([&] {
    const auto id = find_job(job, Whose::anyones);
    return id ? fetch_files(*id, options) : 1;
  });
}

template <int (*Print)(std::uint64_t job, bool json)>
int describe(Flags& flags) {
  bool json = false;
  flags.json(json);
  return on_job(flags, Whose::anyones, [&](std::uint64_t job) { return Print(job, json); });
}

}  // namespace

int on_job(Flags& flags, Whose whose, const std::function<int(std::uint64_t)>& run,
           int exit_code_if_unknown) {
  std::string job;
  flags.option("JOB", job, "", "The job's id, or its name").required().names_job();
  return flags.then([&] {
    const auto id = find_job(job, whose);
    return id ? run(*id) : exit_code_if_unknown;
  });
}

std::optional<std::vector<std::uint64_t>> find_jobs(const std::vector<std::string>& jobs) {
  std::vector<std::uint64_t> ids;
  for (const auto& job : jobs) {
    const auto id = find_job(job, Whose::steered);
    if (!id) return std::nullopt;
    ids.push_back(*id);
  }
  return ids;
}

std::vector<Command> job_commands() {
  return {
      {"wait", "Wait for a job to end, and exit as it did", "  berth wait 12 && echo done", wait},
      {"cancel", "Stop jobs: SIGTERM, the grace period, then a kill",
       "  berth cancel 12\n  berth cancel --kill 12 13", cancel},
      {"hold", "Start no more of a job's tasks until 'berth release'", "  berth hold 12 13", hold},
      {"logs", "Print a job's standard output and standard error",
       "  berth logs 12\n  berth logs -f 12\n  berth logs --task 7 13", logs},
      {"fetch", "Bring back the files that a job has left in its staged folder or its image",
       "  berth fetch 12\n  berth fetch 12 results\n  berth fetch --list --task 7 13", fetch},
      {"show", "Show a job and its tasks", "  berth show 12\n  berth show 12 --json",
       describe<show_job>},
      {"why", "Say why a job waits, or why it ended as it did", "  berth why 12",
       describe<explain_job>},
  };
}

}  // namespace berth::tools
