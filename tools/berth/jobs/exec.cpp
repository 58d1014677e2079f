// `berth exec`

#include <csignal>
#include <future>
#include <mutex>
#include <thread>

#include "client/include/berth/protocol.hpp"
#include "core/spec/job_spec.hpp"
#include "tools/berth/jobs/console.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/job_result.hpp"
#include "tools/berth/jobs/job_text.hpp"
#include "tools/berth/jobs/output_copier.hpp"
#include "tools/berth/jobs/task_choice.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

struct ExecOptions {
  std::string task;
  std::vector<std::string> variables;
  std::vector<std::string> command;
  ConsoleOptions console;
};

constexpr std::chrono::seconds kPatience(5);

using SharedProcess = std::shared_ptr<Process>;

/// The thread that decides the exit code locks this, and never unlocks it.
std::mutex leaving;

Expected<ExecRequest> request_for(const ExecOptions& options) {
  if (options.command.empty())
    return fail("give the command after '--', as in: berth exec 12 -- nvidia-smi");
  if (const auto checked =
          core::check_command("it", {options.command.begin(), options.command.end()},
                              {options.variables.begin(), options.variables.end()});
      !checked)
    return tl::unexpected(checked.error());
  ExecRequest request{{options.command}};
  Environment& variables = request.command.environment;
  if (const char* term = std::getenv("TERM"); term != nullptr && options.console.terminal)
    variables["TERM"] = term;
  for (const std::string& pair : options.variables)
    variables[pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
  request.input = takes_input(options.console);
  if (options.console.terminal) request.terminal = window_size();
  return request;
}

Expected<> choose_task(Client& client, JobId job, const std::string& task, ExecRequest& request) {
  const auto view = client.protocol().show(job, 0);
  if (!view) return tl::unexpected(view.error().message);
  if (view->status().state() != pb::RUNNING)
    return tl::unexpected(outcome_sentence(view->status()));
  const auto chosen = choose_tasks(*view, task, "", false);
  if (!chosen) return tl::unexpected(chosen.error());
  const auto [group, indices] = chosen->front();
  if (chosen->size() > 1 || indices.count != 1)
    return fail("job {} has {} tasks; choose one with --task", job, core::task_count(view->spec()));
  request.group = view->spec().groups(static_cast<int>(group)).name();
  request.task = indices.first;
  return {};
}

/// The first Ctrl-C is passed on. Any other signal hangs up, and ends this process.
void forward_signals(std::shared_future<SharedProcess> process) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, process = std::move(process)] {
    int signal = 0;
    ::sigwait(&signals, &signal);
    if (process.wait_for(kPatience) == std::future_status::ready) {
      if (signal == SIGINT && process.get()->signal(SIGINT)) ::sigwait(&signals, &signal);
      leaving.lock();
      static_cast<void>(process.get()->hang_up());
    }
    RawTerminal::restore();
    std::_Exit(128 + signal);
  }).detach();
}

int exec_in_job(std::uint64_t job, const ExecOptions& options) {
  auto request = request_for(options);
  if (!request) return complain(request.error().message, kExitUsage);
  Client client;
  if (const auto chosen = choose_task(client, job, options.task, *request); !chosen)
    return complain(chosen.error().message, kExitNoJobCode);

  std::signal(SIGPIPE, SIG_IGN);
  static std::promise<SharedProcess> promised;  // The thread may look at it until the very end.
  forward_signals(promised.get_future().share());
  auto started = client.exec(job, *request);
  if (!started) return complain(started.error().message, kExitNoJobCode);
  const auto process = std::make_shared<Process>(std::move(*started));
  promised.set_value(process);

  std::optional<RawTerminal> raw;
  if (options.console.terminal) raw.emplace();
  const auto give_up = [process] {
    leaving.lock();
    static_cast<void>(process->hang_up());
    RawTerminal::restore();
    std::_Exit(kExitNoJobCode);
  };
  if (request->input)
    forward_input(process->input(), {.terminal = options.console.terminal, .on_failure = give_up});
  const auto exit_code = copy_output(*process);
  leaving.lock();
  raw.reset();
  static_cast<void>(process->hang_up());
  if (!exit_code) return complain(exit_code.error().message, kExitNoJobCode);
  const std::optional<int>& code = *exit_code;
  return code ? *code : complain("the task ended before the command did", kExitNoJobCode);
}

int exec(Flags& flags) {
  ExecOptions options;
  flags.option("--task", options.task, "TASK", "In this task: an index, or a name such as worker-1")
      .not_empty();
  flags.option("-e,--env", options.variables, "NAME=VALUE", "Set a variable, over the task's own");
  add_console(flags, options.console);
  flags.command(options.command);
  return on_job(
      flags, NameLookup::own, [&](std::uint64_t job) { return exec_in_job(job, options); },
      kExitNoJobCode);
}

}  // namespace

extern const Command kExecCommand{
    "exec", "Run a command inside a running job of yours, under its rules",
    "  berth exec 12 -- nvidia-smi\n  berth exec --pty --task worker-1 mnist -- bash", exec};

}  // namespace berth::tools
