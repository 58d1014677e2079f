#include <csignal>
#include <thread>

#include "core/job_spec.hpp"
#include "tools/berth/console.hpp"
#include "tools/berth/output_copier.hpp"
#include "tools/berth/task_choice.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::seconds kPatience(5);

/// The attempt that runs the chosen task now.
core::Result<pb::ContainerRef> find_container(client::Client& client, std::uint64_t job,
                                              const std::string& task) {
  const auto view = client.show(job, 0);
  if (!view) return tl::unexpected(view.error().message);
  if (view->status().state() != pb::RUNNING)
    return tl::unexpected(outcome_sentence(view->status()));
  const auto chosen = choose_tasks(*view, task, "", false);
  if (!chosen) return tl::unexpected(chosen.error());
  const auto [group, indices] = chosen->front();
  if (chosen->size() > 1 || indices.count != 1)
    return core::fail("job {} has {} tasks; choose one with --task", job,
                      core::task_count(view->spec()));

  pb::Envelope request;
  pb::ShowJob& show = *request.mutable_show_job();
  show.set_job(job);
  show.set_max_tasks(1);
  show.set_skip_tasks(indices.first - view->spec().groups(static_cast<int>(group)).first_index());
  for (int before = 0; std::cmp_less(before, group); ++before)
    show.set_skip_tasks(show.skip_tasks() + view->spec().groups(before).count());
  const auto reply = client.call(request, std::nullopt);
  if (!reply) return tl::unexpected(reply.error().message);
  for (const auto& found : reply->job_view().tasks()) {
    if (found.state() == pb::RUNNING) return found.attempts().rbegin()->assignment().container();
  }
  return core::fail("task {} of job {} is not running", indices.first, job);
}

void hang_up(const std::string& address, pb::SendInput session) {
  pb::Envelope request;
  session.set_hang_up(true);
  *request.mutable_send_input() = std::move(session);
  client::Client(address, kPatience).call(request, kPatience);
}

/// The first Ctrl-C is passed on. Any other signal hangs up, and ends this process.
void forward_signals(const std::string& address, const pb::SendInput& session) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([=] {
    int signal = 0;
    ::sigwait(&signals, &signal);
    if (signal == SIGINT) {
      pb::SendInput interrupt = session;
      interrupt.set_signal(SIGINT);
      client::Client(address, kPatience).send_input(interrupt);
      ::sigwait(&signals, &signal);
    }
    hang_up(address, session);
    RawTerminal::restore();
    std::_Exit(128 + signal);
  }).detach();
}

}  // namespace

int exec_in_job(std::uint64_t job, const ExecOptions& options) {
  pb::Exec request;
  request.mutable_command()->Add(options.command.begin(), options.command.end());
  if (const char* term = std::getenv("TERM"); term != nullptr && options.console.terminal)
    request.add_environment(std::string("TERM=") + term);
  request.mutable_environment()->Add(options.variables.begin(), options.variables.end());
  if (options.command.empty())
    return complain("give the command after '--', as in: berth exec 12 -- nvidia-smi", kExitUsage);
  if (const auto checked = core::check_command("it", request.command(), request.environment());
      !checked)
    return complain(checked.error(), kExitUsage);

  const std::string address = client::find_scheduler();
  client::Client client(address);
  const auto container = find_container(client, job, options.task);
  if (!container) return complain(container.error(), kExitNoJobCode);
  pb::SendInput session;
  pb::ReadOutput output;
  *request.mutable_container() = *session.mutable_container() = *output.mutable_container() =
      *container;
  request.set_session(1 + ::arc4random_uniform(UINT32_MAX));
  session.set_session(request.session());
  output.set_session(request.session());
  const auto console = console_for(options.console);
  if (console) *request.mutable_console() = *console;

  std::signal(SIGPIPE, SIG_IGN);
  forward_signals(address, session);
  if (const auto started = client.exec(request); !started)
    return complain(started.error().message, kExitNoJobCode);
  std::optional<RawTerminal> raw;
  if (options.console.terminal) raw.emplace();
  if (console) forward_input(address, session, options.console.terminal);
  const auto exit_code =
      copy_session(client, output).map_error([](const auto& error) { return error.message; });
  raw.reset();
  hang_up(address, session);
  if (!exit_code) return complain(exit_code.error(), kExitNoJobCode);
  const std::optional<int>& code = *exit_code;
  return code ? *code : complain("the task ended before the command did", kExitNoJobCode);
}

}  // namespace berth::tools
