#include <csignal>
#include <thread>

#include "client/include/berth/protocol.hpp"
#include "config/job/tensorboard_secret.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/rerun.hpp"
#include "core/spec/stages.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/console.hpp"
#include "tools/berth/interrupts.hpp"
#include "tools/berth/output_copier.hpp"
#include "tools/berth/progress.hpp"
#include "tools/berth/submission.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr int kExitTerminated = 128 + SIGTERM;
constexpr std::chrono::seconds kPatience(5);

std::string with_remedy(const client::Error& error) {
  if (error.code != pb::Failure::NEVER_FITS) return error.message;
  return error.message + " (--queue-anyway queues it for a node that has yet to join)";
}

/// Says why the job ended, unless its exit code says it all, and what it has left.
int exit_code_of(const JobInfo& job) {
  const bool is_plain =
      job.reason.starts_with("exited with code") && job.reason.find(';') == std::string::npos;
  if (job.state == State::succeeded ? !job.reason.empty() : !is_plain) tell(outcome_sentence(job));
  if (job.attempts_with_files > 0) tell(fmt::format("job {} {}", job.id, files_sentence(job.id)));
  // A script must not take a job that left politely for one that finished.
  if (job.state == State::cancelled && job.exit_code == 0) return kExitTerminated;
  return job.exit_code.value_or(interrupted_exit_code().value_or(kExitNoJobCode));
}

/// An attached reader has had all of the output, whatever the node keeps of it.
int await_exit_code(Client& client, std::uint64_t job, bool attached = false) {
  const auto ended = client.wait(job);
  if (!ended) return complain(ended.error().message, kExitNoJobCode);
  if (ended->attempts_cut > 0 && !attached) tell(fmt::format("job {} {}", job, kCutSentence));
  return exit_code_of(*ended);
}

/// Tells the scheduler that the job's reader is there, even while that is stopped or cannot write.
/// Most jobs are over before this needs a connection.
void stay_attached(const Client& origin, JobId job) {
  std::thread([client = Client(origin), job]() mutable {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    pb::Envelope request;
    request.mutable_show_job()->set_job(job);
    request.mutable_show_job()->set_wait(true);
    request.mutable_show_job()->set_attached(true);
    static_cast<void>(client.protocol().call(request, std::nullopt));
  }).detach();
}

/// Ends a job whose input has failed, before it can take a part for the whole.
[[noreturn]] void abandon(Client client, JobId job) {
  RawTerminal::restore();
  tell(fmt::format(client.cancel(job, true)
                       ? fmt::runtime("job {} is cancelled")
                       : fmt::runtime("job {0} may still run; 'berth cancel {0}' stops it"),
                   job));
  std::_Exit(kExitNoJobCode);
}

/// Submits the job and prints its id. `options` is null for a job that is submitted again.
int queue(pb::Submit request, const JobOptions* options, bool wait) {
  Client client;
  const auto submitted = client.protocol().submit(std::move(request));
  if (!submitted) return complain(with_remedy(submitted.error()));
  for (const auto& notice : submitted->notices()) tell(notice);
  options != nullptr && options->json ? print_json({{"id", submitted->job()}})
                                      : print(fmt::format("{}\n", submitted->job()));
  const auto tell_of_input = [&] {
    if (options == nullptr || !has_unread_input(*options)) return false;
    tell(
        fmt::format("job {} does not get what is piped to this command; 'berth run' passes input "
                    "on, and </dev/null silences this",
                    submitted->job()));
    return true;
  };
  const bool told = tell_of_input();
  if (!wait) return 0;
  std::fflush(stdout);
  show_progress(client, submitted->job());
  const int code = await_exit_code(client, submitted->job());
  if (!told) tell_of_input();  // A slow writer may have begun only now.
  return code;
}

}  // namespace

int run_job(const JobOptions& options) {
  config::JobDraft draft;
  auto request = prepare(options, draft);
  if (!request) return complain(request.error().message, kExitUsage);
  if (core::task_count(request->spec()) > 1) {
    return complain("'berth run' runs one task; queue an array with 'berth submit'", kExitUsage);
  }
  const std::uint32_t index = request->spec().groups(0).first_index();
  request->mutable_spec()->set_attached(true);
  const bool has_input = takes_input(options.console);
  if (has_input) request->mutable_spec()->mutable_console();
  if (options.console.terminal) {
    const Window size = window_size();
    pb::Window& window = *request->mutable_spec()->mutable_console()->mutable_terminal();
    window.set_rows(size.rows);
    window.set_columns(size.columns);
  }

  std::signal(SIGPIPE, SIG_IGN);
  Client client;
  static std::promise<JobId> job;  // The thread may look at it until the process ends.
  forward_interrupts(client, job.get_future().share());
  const auto submitted = client.protocol().submit(std::move(*request));
  if (!submitted) return complain(with_remedy(submitted.error()), kExitNoJobCode);
  const std::uint64_t id = submitted->job();
  job.set_value(id);
  stay_attached(client, id);
  for (const auto& notice : submitted->notices()) tell(notice);

  if (submitted->waiting() && ::isatty(STDERR_FILENO) != 0) {
    if (const auto view = client.protocol().show(id, 0);
        view && view->status().state() == pb::PENDING) {
      tell(outcome_sentence(view->status()));
    }
  }
  std::optional<RawTerminal> raw;
  if (has_input) {
    Input input = client.input(id);
    if (options.console.terminal) {
      // Until it starts, Ctrl-C has to cancel the job.
      static_cast<void>(input.write({}));
      raw.emplace();
    }
    forward_input(std::move(input),
                  {.terminal = options.console.terminal,
                   .for_retries = true,
                   .on_failure = [other = Client(client, kPatience), id] { abandon(other, id); }});
  }
  const auto copied = copy_output(client, id, {.task = index, .follow = true, .attached = true});
  raw.reset();
  if (!copied) {
    return complain(fmt::format("{0}; job {1} goes on, and 'berth logs -f {1}' follows it",
                                copied.error().message, id),
                    kExitNoJobCode);
  }
  if (*copied != Copied::reader_gone) {
    const int code = await_exit_code(client, id, true);
    return code == 0 && *copied == Copied::incomplete ? kExitNoJobCode : code;
  }
  const auto cancelled = client.cancel(id);
  return cancelled ? kExitBrokenPipe : complain(cancelled.error().message, kExitNoJobCode);
}

int submit_job(const JobOptions& options) {
  config::JobDraft draft;
  auto request = prepare(options, draft);
  if (!request) return complain(request.error().message, kExitUsage);
  if (options.dry_run) {
    for (const auto& notice : core::executor_notices(request->spec())) tell(notice);
    Json job = draft_json(request->spec(), draft.own_variables());
    if (draft.waits()) job["wait"] = true;
    options.json ? print_json(job) : print(draft_text(job));
    return 0;
  }
  if (const auto checked = check_no_input(options); !checked)
    return complain(checked.error().message, kExitUsage);
  return queue(std::move(*request), &options, options.wait || draft.waits());
}

int rerun_job(std::uint64_t job, bool wait) {
  auto request = Client().protocol().submission_of(job);
  if (!request) return complain(request.error().message);
  if (const auto ready = core::prepare_rerun(*request->mutable_spec()); !ready)
    return complain(ready.error().message);
  config::renew_tensorboard_secret(*request->mutable_spec());
  return queue(std::move(*request), nullptr, wait);
}

int wait_for_job(std::uint64_t job) {
  Client client;
  show_progress(client, job);
  return await_exit_code(client, job);
}

int cancel_jobs(const std::vector<std::uint64_t>& jobs, bool kill) {
  auto client = Client::connect();
  if (!client) return complain(client.error().message);
  int exit_code = 0;
  for (const auto id : jobs) {
    const auto job = client->cancel(id, kill);
    if (!job) {
      exit_code = complain(job.error().message);
    } else if (job->cancel_requested &&
               (job->state == State::lost || job->state == State::failed)) {
      tell(
          fmt::format("job {} has ended as {}, and will not come back: if its node returns, what "
                      "still runs of it is killed",
                      id, to_string(job->state)));
    } else if (!job->cancel_requested) {
      tell(fmt::format("job {} had already ended: it {}", id,
                       job->state == State::lost ? "was lost" : to_string(job->state)));
    } else if (job->reason.find(" is offline") != std::string::npos) {
      tell(fmt::format("job {} stops when its node is back: {}", id, job->reason));
    }
  }
  return exit_code;
}

int hold_jobs(const std::vector<std::uint64_t>& jobs) {
  Client client;
  int exit_code = 0;
  for (const auto id : jobs) {
    const auto job = client.hold(id);
    if (!job) {
      exit_code = complain(job.error().message);
    } else if (!job->held) {
      exit_code = complain("it is too late: " + outcome_sentence(*job));
    } else if (job->tasks_running > 0) {
      tell(
          fmt::format("job {} starts no more tasks; the {} running go on", id, job->tasks_running));
    }
  }
  return exit_code;
}

int print_resources(const std::string& kind) {
  const char* variable = std::getenv("BERTH_RESOURCES");
  Json resources = Json::parse(variable == nullptr ? "" : variable, nullptr, false);
  if (!resources.is_object())
    return complain("this works only inside a job, where Berth sets BERTH_RESOURCES");
  const Json::json_pointer addresses = Json::json_pointer() / to_lower(kind) / "addresses";
  const Json line{
      {"name", kind},
      {"addresses", resources.contains(addresses) ? resources[addresses] : Json::array()}};
  print(views::to_text(line) + '\n');
  return 0;
}

}  // namespace berth::tools
