// `berth logs`

#include <atomic>
#include <future>

#include "client/include/berth/protocol.hpp"
#include "core/model/ids.hpp"
#include "core/spec/job_spec.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/job_text.hpp"
#include "tools/berth/jobs/output_copier.hpp"
#include "tools/berth/jobs/task_choice.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

struct LogOptions {
  bool follow = false;
  std::string task;  ///< An index, or a name such as worker-1.
  bool prefix = false;
  std::string stage;
};

/// Each task that is followed takes a thread and a connection.
constexpr std::size_t kMaxFollowed = 512;

Result<Copied> copy_task(Client& client, const pb::JobView& job, core::TaskId task, bool follow,
                         bool prefixed) {
  const pb::GroupSpec& group = job.spec().groups(static_cast<int>(task.group));
  const std::string& name = group.name();
  const std::string prefix =
      name == "main" ? fmt::format("[{}] ", task.index) : fmt::format("[{}-{}] ", name, task.index);
  auto copied =
      copy_output(client, job.status().id(),
                  {.task = task.index, .group = task.group == 0 ? "" : name, .follow = follow},
                  prefixed ? prefix : "");
  const bool is_unfed_pool =
      group.count() == 0 && !copied && copied.error().code == Error::Code::not_found;
  if (is_unfed_pool) tell(fmt::format("job {} has been fed no task", job.status().id()));
  return is_unfed_pool ? Copied::all : copied;
}

int exit_code_after(const Result<Copied>& copied) {
  if (!copied) return complain(copied.error().message);
  if (*copied == Copied::incomplete) return 1;
  return *copied == Copied::reader_gone ? kExitBrokenPipe : 0;
}

bool is_incomplete(const Result<Copied>& copied) {
  return copied && *copied == Copied::incomplete;
}

/// The failure of one node must not hide the output of the tasks on the others.
bool concerns_one_node(const Result<Copied>& copied) {
  return !copied && copied.error().code == Error::Code::unavailable;
}

/// The first failure ends the process, since the other threads may wait for as long as the job
/// runs.
int follow_all(const Client& origin, const pb::JobView& job,
               const std::vector<TaskChoice>& chosen) {
  std::atomic<int> result = 0;
  std::vector<std::future<void>> followers;
  for (const auto& [group, indices] : chosen) {
    for (std::uint32_t i = 0; i < indices.count; ++i) {
      followers.push_back(
          std::async(std::launch::async, [&, task = core::TaskId{group, indices.first + i}] {
            Client client(origin);
            const auto copied = copy_task(client, job, task, true, true);
            const int code = exit_code_after(copied);
            if (code != 0 && !is_incomplete(copied)) std::_Exit(code);
            if (code != 0) result = code;
          }));
    }
  }
  followers.clear();
  return result;
}

int print_logs(std::uint64_t job, const LogOptions& options) {
  Client client;
  const auto view = client.protocol().show(job, 0);
  if (!view) return complain(view.error().message);
  const auto chosen = choose_tasks(*view, options.task, options.stage,
                                   !options.follow || core::is_finished(view->status().state()));
  if (!chosen) return complain(chosen.error().message);
  for (const auto& file : {view->spec().output_file(), view->spec().error_file()}) {
    if (!file.empty()) tell(fmt::format("job {} writes to {}", job, file));
  }
  std::size_t count = 0;
  for (const TaskChoice& choice : *chosen) count += choice.indices.count;
  const bool prefixed = options.prefix || (view->spec().has_training() && options.task.empty() &&
                                           core::task_count(view->spec()) > 1);
  if (prefixed && options.follow && !core::is_finished(view->status().state()) &&
      view->environment_shown()) {
    if (count <= kMaxFollowed) return follow_all(client, *view, *chosen);
    return complain(
        fmt::format("at most {} tasks are followed at once, not {}; choose with --task or --stage",
                    kMaxFollowed, count));
  }
  int result = 0;
  for (const auto& [group, indices] : *chosen) {
    for (std::uint32_t i = 0; i < indices.count; ++i) {
      const auto copied =
          copy_task(client, *view, {group, indices.first + i}, options.follow, prefixed);
      const int code = exit_code_after(copied);
      if (code == 0) continue;
      if (!is_incomplete(copied) && (!prefixed || !concerns_one_node(copied))) return code;
      result = code;
    }
  }
  if (!options.follow && view->status().started_at() == 0) tell(outcome_sentence(view->status()));
  return result;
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
  return on_job(flags, NameLookup::any_user,
                [&](std::uint64_t job) { return print_logs(job, options); });
}

}  // namespace

extern const Command kLogsCommand{"logs", "Print a job's standard output and standard error",
                                  "  berth logs 12\n  berth logs -f 12\n  berth logs --task 7 13",
                                  logs};

}  // namespace berth::tools
