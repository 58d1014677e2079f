// berth-shim is the parent of one job. It is what lets a job outlive the node manager: it holds
// the container's lock, keeps its output and records its exit. berth-node starts one, which forks
// a shim for each request on its standard input. A shim whose container has ended offers itself for
// the next one on standard error. Being small, the program also serves as the scheduler's port
// keeper.

#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>

#include "native/shim/supervisor.hpp"
#include "native/sys/descriptor_passing.hpp"
#include "native/sys/port_keeper.hpp"

namespace berth::native {
namespace {

Expected<StartedJob> start_on(LaunchPlan& plan, Input& input, OutputStream& out,
                              const OutputStream& err) {
  const int in = input.process_end();
  if (input.is_terminal()) {
    out = OutputStream(input.terminal_output(), kStdoutFile, plan.manifest, plan.manifest.attached);
    return start_job(plan, {in, in, in, true});
  }
  const auto job_out = out.open_for_job();
  const auto job_err = err.open_for_job();
  if (!job_out || !job_err) return tl::unexpected(job_out ? job_err.error() : job_out.error());
  auto started = start_job(plan, {in, job_out->get(), job_err->get()});
  input.hand_over();
  return started;
}

Expected<> supervise(LaunchPlan plan) {
  // Leaves the node manager's cgroup, which a service manager may kill as a whole. On v2 the shim
  // was born outside it.
  if (!plan.unified && !plan.shim_cgroup.empty()) {
    if (auto entered = write_setting(plan.shim_cgroup + "/tasks", "0"); !entered) return entered;
  }
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  auto out = OutputStream::open(kStdoutFile, plan.manifest);
  if (!out) return tl::unexpected(out.error());
  auto err = OutputStream::open(kStderrFile, plan.manifest);
  if (!err) return tl::unexpected(err.error());

  if (plan.resume) {
    Supervisor(std::move(plan.manifest), {std::move(*out), std::move(*err)}, {}, {}).run();
    return {};
  }
  auto input = Input::open(plan.input, plan.manifest.uid);
  if (!input) return tl::unexpected(input.error());
  auto job = start_on(plan, *input, *out, *err);
  if (!job) return tl::unexpected(job.error());
  Manifest manifest = plan.manifest;
  Supervisor supervisor(std::move(manifest), {std::move(*out), std::move(*err)}, std::move(*job),
                        Sessions(std::move(plan), std::move(*input)));
  supervisor.run();
  return {};
}

void record_start_failure(const std::string& cause) {
  const ExitRecord exit{ExitRecord::Cause::refused, std::nullopt, 0, cause, wall_clock_ms()};
  replace_file(kFolderFd, kExitFile, format(exit), Sync::yes);
}

/// With no other descriptors open, those of a request arrive as kFolderFd and up. Its text is the
/// v2 cgroup for shims, which may be empty.
std::optional<PassedDescriptors> receive_request() {
  return receive_descriptors(STDIN_FILENO);
}

bool serve_container() {
  ::dup2(STDOUT_FILENO, STDIN_FILENO);  // /dev/null in place of the node's requests.
  auto plan = parse_plan(read_all(Fd(kPlanFd).get()).value_or(""));
  const bool resume = plan && plan->resume;
  const auto done =
      plan ? supervise(std::move(*plan)) : fail("berth-shim is of another release than berth-node");
  if (!done && !resume) record_start_failure(done.error().message);
  return done.has_value();
}

/// Returns whether the node has taken up the offer. It fails at once if enough shims are waiting.
bool offer_to_serve_again() {
  ::close_range(kFolderFd, ~0U, 0);
  {
    const auto own = make_message_sockets();
    if (!own || !send_descriptors(STDERR_FILENO, "", {own->write.get()}, MSG_DONTWAIT))
      return false;
    ::dup2(own->read.get(), STDIN_FILENO);
  }
  return receive_request().has_value();
}

/// The life of one shim, from its fork on.
[[noreturn]] void run_shim() {
  ::setsid();
  while (serve_container()) {
    if (!offer_to_serve_again()) ::_exit(0);
  }
  ::_exit(1);
}

}  // namespace
}  // namespace berth::native

int main(int count, char** arguments) {
  using namespace berth::native;
  if (count == 4 && arguments[1] == kKeepPortMode) {
    serve_as_port_keeper(arguments[2], arguments[3]);
    return 0;
  }
  // No signal but SIGKILL may end a shim.
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);

  while (const auto request = receive_request()) {
    const auto pid = fork_into(request->text, true);
    if (pid == 0) run_shim();
    // If the folder has a manifest, its job is running already, and this failure is not its result.
    if (!pid && ::faccessat(kFolderFd, kManifestFile, F_OK, 0) != 0)
      record_start_failure(pid.error().message);
    ::close_range(kFolderFd, ~0U, 0);
  }
  if (errno != ENOTSOCK) return 0;
  write_all(STDERR_FILENO, "berth-shim is started by berth-node, not by hand\n");
  return 2;
}
