#include "native/shim/supervisor.hpp"

#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "native/fields.hpp"

namespace berth::native {
namespace {

/// How long killed processes may linger before the node is told. Freeing much memory takes a while.
constexpr std::int64_t kStuckAfterMs = 3000;
constexpr std::int64_t kLongestPauseMs = 250;
constexpr int kHandOverMs = 1000;
constexpr int kSignalCodeBase = 128;

int exit_code_of(int status) {
  return WIFSIGNALED(status) ? kSignalCodeBase + WTERMSIG(status) : WEXITSTATUS(status);
}

void sync_exit_file() {
  if (const auto file = open_file(kExitFile, O_RDONLY, 0, kFolderFd)) ::fsync(file->get());
  ::fsync(kFolderFd);
}

bool saw_out_of_memory_kill(const std::string& counter) {
  const std::string text = counter.empty() ? "" : read_file(counter).value_or("");
  return std::ranges::any_of(split(text, '\n'), [](std::string_view line) {
    return line.starts_with("oom_kill ") && line != "oom_kill 0";
  });
}

}  // namespace

Supervisor::Supervisor(Manifest manifest, std::array<OutputStream, 2> streams,
                       std::optional<StartedJob> started, Sessions sessions)
    : manifest_(std::move(manifest)),
      streams_(std::move(streams)),
      sessions_(std::move(sessions)),
      control_(manifest_),
      is_parent_(started) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  child_signals_ = Fd(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK));
  if (started) {
    start_errors_ = std::move(started->errors);
  } else {
    adopted_job_ = open_process(manifest_.job);
  }
}

void Supervisor::run() {
  supervise();
  // Syncing the exit file is the dearest step of a short task, and needless once the node has
  // synced the same result in its store, together with others.
  ::flock(kFolderFd, LOCK_UN);
  if (!control_.hand_over_result(kHandOverMs)) sync_exit_file();
}

void Supervisor::supervise() {
  while (true) {
    reap_children();
    const Requests requests = control_.serve();
    for (const auto& request : requests.stops) obey(request);
    // One that comes too late is answered when the node hears of the end.
    for (const auto& talk : requests.talks) {
      if (job_running_) sessions_.take(talk);
    }
    control_.tell(sessions_.pump());
    check_deadlines();
    for (auto& stream : streams_) stream.pump();
    const std::int64_t killing_for = kill_at_ ? boot_clock_ms() - *kill_at_ : -1;
    const bool left = job_running_ || anything_left();
    // Leftovers may take long to go, so the result is then synced without waiting for them.
    if (unwritten_exit_ &&
        replace_file(kFolderFd, kExitFile, format(*unwritten_exit_), left ? Sync::yes : Sync::no)) {
      unwritten_exit_.reset();
    }
    if (!left && !unwritten_exit_) break;
    if (left && killing_for >= 0) kill_leftovers();
    control_.announce(
        [&](std::uint32_t session, std::int64_t bytes) {
          return session == 0 ? streams_[0].size() + streams_[1].size() > bytes
                              : sessions_.has_news(session, bytes);
        },
        left && killing_for > kStuckAfterMs);
    wait_for_events();
  }
  for (auto& stream : streams_) stream.drain();
}

void Supervisor::wait_for_events() {
  std::vector<pollfd> polled{{child_signals_.get(), POLLIN, 0}};
  if (job_running_ && adopted_job_) polled.push_back({adopted_job_.get(), POLLIN, 0});
  for (const auto& stream : streams_) polled.push_back({stream.fd(), POLLIN, 0});
  sessions_.add_to(polled);
  control_.add_to(polled);

  const std::int64_t now = boot_clock_ms();
  std::int64_t timeout = INT_MAX;
  if (const auto limit = time_limit_at()) timeout = std::min(timeout, *limit - now);
  if (kill_at_) {
    // Cgroup v1 does not announce that it is empty, so look again at lengthening intervals.
    const std::int64_t pause = std::clamp<std::int64_t>(now - *kill_at_, 1, kLongestPauseMs);
    timeout = std::min(timeout, now < *kill_at_ ? *kill_at_ - now : pause);
  }
  ::poll(polled.data(), polled.size(), static_cast<int>(std::max<std::int64_t>(timeout, 0)));
}

void Supervisor::reap_children() {
  if (!is_parent_) {
    if (!job_running_ || !wait_for_exit(adopted_job_, 0)) return;
    if (adopted_job_ && manifest_.cgroup.empty()) signal_job(SIGKILL);
    record_exit(std::nullopt);
    return;
  }
  signalfd_siginfo ignored{};
  while (::read(child_signals_.get(), &ignored, sizeof ignored) > 0) {
  }
  int status = 0;
  pid_t pid = 0;
  while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
    if (job_running_ && pid == manifest_.job.pid) record_exit(status);
    sessions_.note_exit(pid, exit_code_of(status));
  }
  has_children_ = pid == 0;
}

void Supervisor::obey(const StopRequest& request) {
  if (request.serial <= obeyed_serial_) return;
  obeyed_serial_ = request.serial;
  stop(ExitRecord::Cause::stopped, request.signal, request.grace_ms);
}

void Supervisor::stop(ExitRecord::Cause cause, int signal, std::int64_t grace_ms) {
  if (!job_running_) return;
  signal_job(signal);
  interrupted_ = true;
  if (grace_ms < 0) return;
  if (!stop_cause_) stop_cause_ = cause;
  const std::int64_t at = boot_clock_ms() + grace_ms;
  kill_at_ = std::min(at, kill_at_.value_or(at));
}

std::optional<std::int64_t> Supervisor::time_limit_at() const {
  if (manifest_.time_limit_ms == 0 || !job_running_) return std::nullopt;
  return manifest_.started_boot_ms + manifest_.time_limit_ms;
}

void Supervisor::check_deadlines() {
  const auto limit = time_limit_at();
  if (!limit || boot_clock_ms() < *limit) return;
  manifest_.time_limit_ms = 0;
  stop(ExitRecord::Cause::timed_out, SIGTERM, manifest_.grace_ms);
}

/// Only while the main process is known to be there is its pid safe to use. It leads the process
/// group, except in the first instant after the fork.
void Supervisor::signal_job(int signal) const {
  if (::kill(-manifest_.job.pid, signal) != 0 && is_parent_) ::kill(manifest_.job.pid, signal);
}

void Supervisor::record_exit(std::optional<int> status) {
  job_running_ = false;
  kill_at_ = std::min(boot_clock_ms(), kill_at_.value_or(INT64_MAX));
  // The shim that died may have recorded the true result already.
  if (!status && ::faccessat(kFolderFd, kExitFile, F_OK, 0) == 0) return;

  ExitRecord exit{.ended_wall_ms = wall_clock_ms(), .container = manifest_.container};
  if (status) {
    exit.cause = ExitRecord::Cause::exited;
    exit.signal = WIFSIGNALED(*status) ? WTERMSIG(*status) : 0;
    exit.code = exit_code_of(*status);
    exit.message = read_all(start_errors_.get()).value_or("");
  }
  if (!exit.message.empty()) {
    exit.cause = ExitRecord::Cause::start_failed;
  } else if (stop_cause_) {
    exit.cause = *stop_cause_;
  } else if (exit.code != 0 && saw_out_of_memory_kill(manifest_.oom_counter)) {
    exit.cause = ExitRecord::Cause::out_of_memory;
  } else if (exit.code != 0 && interrupted_) {
    exit.cause = ExitRecord::Cause::stopped;
  }
  unwritten_exit_ = std::move(exit);
}

bool Supervisor::anything_left() const {
  return has_children_ || (!manifest_.cgroup.empty() && is_populated(manifest_.cgroup));
}

void Supervisor::kill_leftovers() const {
  if (job_running_) signal_job(SIGKILL);
  if (!manifest_.cgroup.empty() && is_populated(manifest_.cgroup)) {
    kill_cgroup(manifest_.cgroup);
    return;
  }
  // With no cgroup to name them: as the subreaper, the shim inherits each orphan in turn.
  for (const auto& name : has_children_ ? list_folder("/proc") : std::vector<std::string>()) {
    const auto pid = static_cast<pid_t>(to_number(name).value_or(0));
    const auto info = pid > 0 ? process_info(pid) : std::nullopt;
    if (info && info->parent == ::getpid()) ::kill(pid, SIGKILL);
  }
}

}  // namespace berth::native
