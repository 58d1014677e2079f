// `berth run`

#include <csignal>
#include <thread>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/spec/job_spec.hpp"
#include "tools/berth/jobs/console.hpp"
#include "tools/berth/jobs/interrupts.hpp"
#include "tools/berth/jobs/job_result.hpp"
#include "tools/berth/jobs/job_text.hpp"
#include "tools/berth/jobs/output_copier.hpp"
#include "tools/berth/jobs/submission.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::seconds kPatience(5);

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

/// Ends a job whose input has failed, before it can mistake a part of its input for the whole.
[[noreturn]] void abandon(Client client, JobId job) {
  RawTerminal::restore();
  tell(fmt::format(client.cancel(job, true)
                       ? fmt::runtime("job {} is cancelled")
                       : fmt::runtime("job {0} may still run; 'berth cancel {0}' stops it"),
                   job));
  std::_Exit(kExitNoJobCode);
}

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

int run(Flags& flags) {
  JobOptions job;
  add_job_options(flags, job, {"array", "max_running", "gang", "together", "apart"});
  add_console(flags, job.console);
  return flags.then([&] { return run_job(job); });
}

}  // namespace

extern const Command kRunCommand{
    "run", "Run a command, with its input and output here, and exit as it does",
    "  berth run --gpu 1 -- python train.py\n"
    "  berth run --gpu 0.25 --memory 4G --time-limit 10m -- ./infer <requests\n"
    "  berth run --gpu 1 --pty -- bash\n\n"
    "Ctrl-C is passed on to the job; a second one kills it.",
    run};

}  // namespace berth::tools
