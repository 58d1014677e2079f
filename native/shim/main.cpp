// berth-shim is the parent of one job. It is what lets a job outlive the node manager: it holds
// the container's lock, keeps its output and records its exit. Only berth-node starts it.

#include <sys/prctl.h>

#include <csignal>

#include "native/shim/supervisor.hpp"

namespace berth::native {
namespace {

/// Leaves the node manager's cgroup, which a service manager may kill as a whole.
Result<> enter_shim_cgroup(const LaunchPlan& plan) {
  if (plan.shim_cgroup.empty()) return {};
  if (!plan.unified) return write_setting(plan.shim_cgroup + "/tasks", "0");
  return fork_into(plan.shim_cgroup, true).map([](pid_t pid) {
    if (pid != 0) ::_exit(0);
  });
}

Result<> supervise(LaunchPlan plan) {
  if (auto entered = enter_shim_cgroup(plan); !entered) return entered;
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  auto out = OutputStream::open(kStdoutFile, plan.manifest.uid);
  if (!out) return tl::unexpected(out.error());
  auto err = OutputStream::open(kStderrFile, plan.manifest.uid);
  if (!err) return tl::unexpected(err.error());

  std::optional<StartedJob> job;
  if (!plan.resume) {
    const auto job_out = out->open_for_job();
    const auto job_err = err->open_for_job();
    if (!job_out || !job_err) return tl::unexpected(job_out ? job_err.error() : job_out.error());
    auto started = start_job(plan, job_out->get(), job_err->get());
    if (!started) return tl::unexpected(started.error());
    job = std::move(*started);
  }
  Supervisor supervisor(std::move(plan.manifest), {std::move(*out), std::move(*err)},
                        std::move(job));
  supervisor.run();
  return {};
}

int run() {
  auto plan = parse_plan(read_all(Fd(kPlanFd).get()).value_or(""));
  if (!plan) {
    write_all(STDERR_FILENO, "berth-shim is started by a berth-node of the same release\n");
    return 2;
  }
  // Nothing inherited may reach the job, and no signal but SIGKILL may end the shim.
  ::close_range(kFolderFd, ~0U, CLOSE_RANGE_CLOEXEC);
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);

  const bool resume = plan->resume;
  const auto done = supervise(std::move(*plan));
  if (!done && !resume) {
    const ExitRecord exit{ExitRecord::Cause::start_failed, kStartFailedCode, 0, done.error(),
                          wall_clock_ms()};
    replace_file(kFolderFd, kExitFile, format(exit), Sync::yes);
  }
  return done ? 0 : 1;
}

}  // namespace
}  // namespace berth::native

int main() {
  return berth::native::run();
}
