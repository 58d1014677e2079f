// `berth jobs`, `show` and `why`, which describe jobs.

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/settings.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"
#include "core/views/jobs.hpp"
#include "native/sys/process.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/job_text.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::uint64_t kEverything = UINT64_MAX;
constexpr std::uint64_t kRecentJobs = 20;
constexpr std::uint64_t kShownTasks = 32;
constexpr std::size_t kNameWidth = 24;
constexpr std::size_t kResourcesWidth = 48;
constexpr std::size_t kReasonWidth = 80;

/// Formats a time span, rounded to what a person cares for. A `to` of 0 means now.
std::string elapsed(std::int64_t from, std::int64_t to) {
  if (from == 0) return {};
  const std::int64_t ms =
      std::max<std::int64_t>(0, (to == 0 ? native::wall_clock_ms() : to) - from);
  std::int64_t step = ms < 1000 ? 1 : 1000;
  if (ms >= 3'600'000) step = 60'000;
  return format_duration(Duration(ms - (ms % step)));
}

/// Returns the command of a group or of a pool's task, as it would be typed.
std::string quoted_command(const auto& subject) {
  std::vector<std::string> words;
  for (const auto& word : subject.command()) words.push_back(shell_word(word));
  return fmt::to_string(fmt::join(words, " "));
}

std::string progress(const pb::JobView& job) {
  const auto total = core::task_count(job.spec());
  if (total == 1 && !job.spec().has_pool()) return {};
  const auto& status = job.status();
  std::vector<std::string> parts;
  for (const auto& [count, word] :
       {std::pair{status.succeeded(), "succeeded"},
        {status.failed(), "failed"},
        {status.cancelled(), "cancelled"},
        {status.lost(), "lost"},
        {status.running(), "running"},
        {total - status.running() - core::ended_tasks(status), "pending"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, word));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

/// These two are empty for the default, so that a cluster without queues or priorities never shows
/// their columns.
std::string queue_text(const pb::JobSpec& spec) {
  return spec.queue() == core::kDefaultQueue ? "" : spec.queue();
}

std::string priority_text(const pb::JobSpec& spec) {
  return spec.priority() == 0 ? "" : std::to_string(spec.priority());
}

std::string exit_code_text(const pb::JobStatus& status) {
  return core::is_finished(status.state()) && status.has_exit_code()
             ? std::to_string(status.exit_code())
             : "";
}

std::string device_list(const pb::Assignment& assignment) {
  std::vector<std::string> devices;
  for (const auto& device : assignment.devices())
    devices.push_back(with_share(device.id(), device.share()));
  return fmt::to_string(fmt::join(devices, ", "));
}

std::string resources_text(const pb::JobSpec& spec) {
  if (spec.has_training())
    return fmt::format("{}, {} tasks", spec.training().framework(), core::task_count(spec));
  if (spec.groups_size() > 1) return fmt::format("{} stages", spec.groups_size());
  return core::describe(spec.groups(0).resources());
}

std::string jobs_text(const std::vector<pb::JobView>& jobs) {
  if (jobs.empty()) return "No jobs yet. Try: berth run --gpu 1 -- printenv BERTH_DEVICE_PATHS\n";
  Table table({"ID", "NAME", "USER", "QUEUE", "PRIORITY", "STATE", "EXIT", "RESOURCES", "TASKS",
               "TIME", "REASON"});
  for (const auto& job : jobs) {
    const auto& status = job.status();
    table.add({std::to_string(status.id()), shorten(job.spec().name(), kNameWidth),
               user_name(job.user()), shorten(queue_text(job.spec()), kNameWidth),
               priority_text(job.spec()), core::state_name(status.state()), exit_code_text(status),
               shorten(resources_text(job.spec()), kResourcesWidth), progress(job),
               elapsed(status.started_at(), status.ended_at()),
               shorten(status.reason(), kReasonWidth)});
  }
  return table.render();
}

int list_jobs(bool all, const std::string& name, bool json) {
  pb::ListJobs filter;
  filter.set_name(name);
  Client client;
  // Unfinished first: a job that ends in between is then in both lists, not in neither.
  auto unfinished = client.protocol().list_jobs(filter, kEverything);
  if (!unfinished) return complain(unfinished.error().message);
  filter.set_finished(true);
  auto finished = client.protocol().list_jobs(filter, all || json ? kEverything : kRecentJobs);
  if (!finished) return complain(finished.error().message);

  std::map<std::uint64_t, pb::JobView*> by_id;
  for (auto* list : {&*unfinished, &*finished}) {
    for (auto& job : *list->mutable_jobs()) by_id[job.status().id()] = &job;
  }
  std::vector<pb::JobView> jobs;
  jobs.reserve(by_id.size());
  for (const auto& [id, job] : by_id) jobs.push_back(std::move(*job));
  if (json) {
    Json list = Json::array();
    for (const auto& job : jobs) list.push_back(views::job_summary_json(job, this_host()));
    print_json(list);
    return 0;
  }
  print(jobs.empty() && !name.empty() ? "No job has that name.\n" : jobs_text(jobs));
  if (finished->more()) print("Older jobs are not shown; --all lists them.\n");
  return 0;
}

int jobs(Flags& flags) {
  bool all = false;
  std::string name;
  bool json = false;
  flags.flag("-a,--all", all, "List the whole history");
  flags.option("--name", name, "NAME", "Only the jobs of this name").not_empty();
  flags.json(json);
  return flags.then([&] { return list_jobs(all, name, json); });
}

std::string executors_text(const pb::JobSpec& spec, const pb::GroupSpec& group) {
  if (group.executors() == 0) return {};
  const auto& executors = spec.executors(static_cast<int>(group.executors()) - 1);
  return fmt::format("{} of {}", executors.count(), core::describe(executors.resources()));
}

std::string stages_text(const pb::JobView& job) {
  if (job.spec().groups_size() == 1) return {};
  Table table({job.spec().has_training() ? "ROLE" : "STAGE", "ENDED", "AFTER", "EACH TASK",
               "EXECUTORS", "IMAGE", "COMMAND"});
  for (int i = 0; i < job.spec().groups_size(); ++i) {
    const auto& group = job.spec().groups(i);
    table.add({group.name() + (group.barrier() ? " (barrier)" : ""),
               fmt::format("{} of {}", job.status().groups(i).ended(), group.count()),
               fmt::to_string(fmt::join(group.after(), ", ")), core::describe(group.resources()),
               executors_text(job.spec(), group), group.image(),
               shorten(quoted_command(group), kReasonWidth)});
  }
  return table.render() + '\n';
}

std::string held_executors_text(const pb::JobView& job) {
  if (job.executors().empty()) return {};
  Table table({"EXECUTOR", "NODE", "DEVICES", "TIME"});
  for (const auto& executor : job.executors()) {
    const auto& held = executor.slot().assignment();
    table.add({std::to_string(held.container().index()), executor.slot().node(), device_list(held),
               elapsed(executor.assigned_at(), 0)});
  }
  return table.render() + '\n';
}

std::string pool_text(const pb::JobView& job) {
  if (!job.spec().has_pool()) return {};
  if (job.status().closed() || job.status().has_stop()) return "closed";
  return fmt::format("open for tasks, until it has had none for {}",
                     format_duration(Duration(job.spec().pool().idle_limit_ms())));
}

std::string tasks_text(const pb::JobView& job) {
  if (core::task_count(job.spec()) == 0) return {};
  Table table({job.spec().has_training() ? "ROLE" : "STAGE", "TASK", "STATE", "EXIT", "ATTEMPT",
               "NODE", "PID", "DEVICES", "TIME", "COMMAND", "REASON"});
  for (const auto& task : job.tasks()) {
    const std::string stage = job.spec().groups_size() == 1
                                  ? ""
                                  : job.spec().groups(static_cast<int>(task.group())).name();
    if (task.attempts().empty()) {
      table.add({stage, std::to_string(task.index()), core::state_name(task.state())});
      continue;
    }
    const auto& last = *task.attempts().rbegin();
    table.add({stage, std::to_string(task.index()), core::state_name(task.state()),
               last.result().has_exit_code() ? std::to_string(last.result().exit_code()) : "",
               std::to_string(task.attempts_size()), last.node(),
               last.has_process() ? std::to_string(last.process().pid()) : "",
               device_list(last.assignment()),
               elapsed(last.process().started_at(), last.result().ended_at()),
               shorten(quoted_command(task.fed()), kReasonWidth), task.reason()});
  }
  const auto hidden = core::task_count(job.spec()) - static_cast<std::uint32_t>(job.tasks_size());
  return table.render() +
         (hidden > 0 ? fmt::format("and {} more; --json lists them all\n", hidden) : "");
}

std::string job_text(client::Protocol& scheduler, const pb::JobView& job) {
  const auto& status = job.status();
  const auto& spec = job.spec();
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:<12}{}\n", label, printable(value));
  };
  line("Job", fmt::format("{} ({})", status.id(), spec.name()));
  line("User", user_name(job.user()));
  line("Queue", queue_text(spec));
  line("Priority", priority_text(spec));
  line("State", core::state_name(status.state()));
  line("Exit code", exit_code_text(status));
  line("Reason", views::reason_of(job, this_host()));
  if (job.details_hidden()) {
    line("Details", "only its owner and admins see its command, paths, links and errors");
  } else if (job.outline_only()) {
    line("Command", "unknown: the job was adopted from a node after a restore");
  }
  if (spec.groups_size() == 1) {
    line("Command", quoted_command(spec.groups(0)));
    line("Image", spec.groups(0).image());
    line("Resources", core::describe(spec.groups(0).resources()));
    line("Executors", executors_text(spec, spec.groups(0)));
  }
  if (spec.groups_size() == 1) line("Digest", status.groups(0).image_digest());
  if (job.tasks_size() == 1 && !job.tasks(0).attempts().empty())
    line("FPGA image", job.tasks(0).attempts().rbegin()->bitstream_sha256());
  line("Pool", pool_text(job));
  line("Folder", spec.working_dir());
  line("Framework", spec.training().framework());
  if (spec.has_training() && !job.details_hidden()) {
    const pb::Training paths = core::paths_of(spec, status.id());
    line("Input", paths.input_path());
    line("Checkpoints", paths.checkpoint_path());
    line("Saved model",
         paths.saved_model_path() == paths.checkpoint_path() ? "" : paths.saved_model_path());
  }
  for (const auto& [label, url] : core::links_of(job))
    line(label == "TensorBoard" ? label : "Link",
         label == "TensorBoard" ? url : fmt::format("{}: {}", label, url));
  line("Gang", spec.gang() && !spec.has_training() ? "all tasks start together" : "");
  line("After ok", fmt::to_string(fmt::join(spec.after_ok(), ", ")));
  line("After any", fmt::to_string(fmt::join(spec.after_any(), ", ")));
  line("Time limit",
       spec.time_limit_ms() == 0 ? "" : format_duration(Duration(spec.time_limit_ms())));
  line("Retries", spec.retries() == 0 ? "" : std::to_string(spec.retries()));
  line("Tasks", progress(job));
  if (status.attempts_with_files() != 0 && !job.details_hidden())
    line("Files", "it " + files_sentence(scheduler, status.id()));
  line("Output", status.attempts_cut() == 0 ? "" : fmt::format("it {}", kCutSentence));
  line("Submitted", local_time(job.submitted_at()));
  line("Started", local_time(status.started_at()));
  line("Ended", local_time(status.ended_at()));
  return text + '\n' + stages_text(job) + held_executors_text(job) + tasks_text(job);
}

int show_job(std::uint64_t job, bool json) {
  Client client;
  const auto view = client.protocol().show(job, json ? kEverything : kShownTasks);
  if (!view) return complain(view.error().message);
  json ? print_json(views::job_json(*view, this_host()))
       : print(job_text(client.protocol(), *view));
  return 0;
}

int explain_job(std::uint64_t job, bool json) {
  const auto view = Client().protocol().show(job, kShownTasks);
  if (!view) return complain(view.error().message);
  pb::JobStatus status = view->status();
  status.set_reason(views::reason_of(*view, this_host()));
  status.clear_expected_at();
  if (json) {
    print_json(views::why_json(*view, this_host()));
  } else {
    print(printable(outcome_sentence(status)) + '\n');
  }
  return 0;
}

template <int (*Print)(std::uint64_t job, bool json)>
int describe(Flags& flags) {
  bool json = false;
  flags.json(json);
  return on_job(flags, NameLookup::any_user, [&](std::uint64_t job) { return Print(job, json); });
}

}  // namespace

extern const Command kJobsCommand{"jobs", "List the unfinished jobs and the latest finished ones",
                                  "  berth jobs\n  berth jobs --all --json", jobs};

extern const Command kShowCommand{"show", "Show a job and its tasks",
                                  "  berth show 12\n  berth show 12 --json", describe<show_job>};

extern const Command kWhyCommand{"why", "Say why a job waits, or why it ended as it did",
                                 "  berth why 12", describe<explain_job>};

}  // namespace berth::tools
