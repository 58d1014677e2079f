#include "native/shim/supervisor.hpp"

#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "native/shim/oom_kills.hpp"
#include "native/shim/own_folder.hpp"
#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

constexpr std::int64_t kLookIntervalMs = 1000;
constexpr std::int64_t kDiskPauseMs = 250;
constexpr int kHandOverMs = 1000;
constexpr int kSignalCodeBase = 128;

int exit_code_of(int status) {
  return WIFSIGNALED(status) ? kSignalCodeBase + WTERMSIG(status) : WEXITSTATUS(status);
}

void sync_exit_file() {
  if (const auto file = open_file(kExitFile, O_RDONLY, 0, kFolderFd)) ::fsync(file->get());
  ::fsync(kFolderFd);
}

}  // namespace

Supervisor::Supervisor(Manifest manifest, std::array<OutputStream, 2> streams,
                       std::optional<StartedJob> started, Sessions sessions)
    : manifest_(std::move(manifest)),
      streams_(std::move(streams)),
      sessions_(std::move(sessions)),
      control_(manifest_),
      is_parent_(started),
      next_look_ms_(monotonic_clock_ms() + kLookIntervalMs) {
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
    serve_node();
    check_time_limit();
    const std::int64_t now = monotonic_clock_ms();
    if (now >= next_look_ms_) look_around();
    for (auto& stream : streams_)
      stream.pump(ending_.is_stopping() ? Urgency::stopping : Urgency::none);

    const bool left = job_running_ || anything_left();
    if (left) {
      ending_.act(manifest_, now);
      // Leftovers may take long to go, so the result is synced without waiting for them.
      if (!job_running_ && !has_exit_file_) record_exit(Sync::yes);
    } else {
      look_around();
      if (!has_folder_) return;
      if (std::ranges::all_of(streams_, &OutputStream::drain) && record_exit(Sync::no)) return;
    }
    control_.announce(
        [&](std::uint32_t session, std::int64_t bytes) {
          return session == 0 ? streams_[0].size() + streams_[1].size() > bytes
                              : sessions_.has_news(session, bytes);
        },
        left && ending_.is_stuck(now),
        std::ranges::any_of(streams_, &OutputStream::waits_for_disk));
    wait_for_events(left);
  }
}

void Supervisor::serve_node() {
  const Requests requests = control_.serve();
  for (const auto& [serial, signal, grace_ms] : requests.stops) {
    if (serial <= obeyed_serial_) continue;
    obeyed_serial_ = serial;
    if (grace_ms >= 0) stop(ExitRecord::Cause::stopped, grace_ms);
    if (signal == SIGINT && job_running_)
      ending_.interrupt(monotonic_clock_ms(), manifest_.grace_ms);
  }
  for (auto& stream : streams_) {
    if (requests.detach) stream.file().detach();
  }
  for (const auto& delivery : requests.deliveries) {
    sessions_.note_delivered(delivery);
    for (std::size_t i = 0; delivery.session == 0 && i < streams_.size(); ++i)
      streams_.at(i).file().note_delivered(delivery.offsets.at(i));
  }
  // The node itself answers a request that arrives after the job has ended.
  for (const auto& request : requests.session_requests) {
    if (job_running_) sessions_.take(request);
  }
  control_.tell(sessions_.pump());
}

void Supervisor::wait_for_events(bool processes_left) {
  std::vector<pollfd> polled{{child_signals_.get(), POLLIN, 0}};
  if (job_running_ && adopted_job_) polled.push_back({adopted_job_.get(), POLLIN, 0});
  for (const auto& stream : streams_) polled.push_back({stream.fd(), POLLIN, 0});
  sessions_.add_to(polled);
  control_.add_to(polled);

  const std::int64_t now = monotonic_clock_ms();
  std::int64_t until = std::min(next_look_ms_, time_limit_at().value_or(INT64_MAX));
  if (processes_left) until = std::min(until, ending_.next_act().value_or(until));
  if (!processes_left || std::ranges::any_of(streams_, &OutputStream::waits_for_disk))
    until = std::min(until, now + kDiskPauseMs);
  ::poll(polled.data(), polled.size(), static_cast<int>(std::max<std::int64_t>(until - now, 0)));
}

void Supervisor::reap_children() {
  if (!is_parent_) {
    if (!job_running_ || !wait_for_exit(adopted_job_, 0)) return;
    // With no cgroup, only its process group names what it has left.
    if (adopted_job_ && manifest_.cgroup.empty()) ::kill(-manifest_.job.pid, SIGKILL);
    note_main_exit(std::nullopt);
    return;
  }
  signalfd_siginfo ignored{};
  while (::read(child_signals_.get(), &ignored, sizeof ignored) > 0) {
  }
  int status = 0;
  pid_t pid = 0;
  while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
    if (WIFSTOPPED(status)) continue;  // A wrapper that is held still.
    if (job_running_ && pid == manifest_.job.pid) note_main_exit(status);
    sessions_.note_exit(pid, exit_code_of(status));
  }
  has_children_ = pid == 0;
}

void Supervisor::stop(ExitRecord::Cause cause, std::int64_t grace_ms) {
  if (job_running_ && !stop_cause_) stop_cause_ = cause;
  ending_.stop(monotonic_clock_ms(), grace_ms);
}

std::optional<std::int64_t> Supervisor::time_limit_at() const {
  if (manifest_.time_limit_ms == 0 || !job_running_ || timed_out_) return std::nullopt;
  return manifest_.started_boot_ms + manifest_.time_limit_ms;
}

void Supervisor::check_time_limit() {
  const auto limit = time_limit_at();
  if (!limit || monotonic_clock_ms() < *limit) return;
  timed_out_ = true;
  stop(ExitRecord::Cause::timed_out, manifest_.grace_ms);
}

/// Checks for what no event announces: deleted files, and out-of-memory kills.
void Supervisor::look_around() {
  next_look_ms_ = monotonic_clock_ms() + kLookIntervalMs;
  has_folder_ = keep_own_folder(manifest_);
  for (auto& stream : streams_) stream.file().notice_deletion();
  // The rest of the job would go on with a part missing.
  if (job_running_ && !stop_cause_ && has_oom_kill(manifest_))
    stop(ExitRecord::Cause::out_of_memory, manifest_.grace_ms);
}

void Supervisor::note_main_exit(std::optional<int> status) {
  using Cause = ExitRecord::Cause;
  job_running_ = false;
  sessions_.end_all();
  ending_.follow_main_exit(manifest_, monotonic_clock_ms());
  // The shim that died may have recorded the true result already.
  if (auto recorded =
          status ? std::nullopt : parse_exit(read_file(kExitFile, kFolderFd).value_or(""))) {
    exit_ = std::move(*recorded);
    return;
  }
  exit_.container = manifest_.container;
  if (status) {
    exit_.cause = Cause::exited;
    exit_.signal = WIFSIGNALED(*status) ? WTERMSIG(*status) : 0;
    exit_.code = exit_code_of(*status);
    exit_.message = read_all(start_errors_.get()).value_or("");
  }
  if (!exit_.message.empty()) {
    exit_.cause = exit_.code == kRefusedCode ? Cause::refused : Cause::start_failed;
    if (exit_.cause == Cause::refused) exit_.code.reset();
  } else if (stop_cause_) {
    exit_.cause = *stop_cause_;
  } else if (exit_.code != 0 && ending_.was_interrupted()) {
    // A signal with no kill to follow counts only if the job then fails.
    exit_.cause = Cause::stopped;
  }
}

/// Returns whether the exit file is up to date.
bool Supervisor::record_exit(Sync sync) {
  using Cause = ExitRecord::Cause;
  if (!exit_.ran_out_of_memory && has_oom_kill(manifest_)) {
    exit_.ran_out_of_memory = true;
    exit_.below_memory_limit = !has_reached_memory_limit(manifest_);
  }
  if (exit_.ran_out_of_memory && (exit_.cause == Cause::exited || exit_.cause == Cause::unknown))
    exit_.cause = Cause::out_of_memory;
  ending_.describe(exit_);
  exit_.output_bytes = streams_[0].size() + streams_[1].size();
  exit_.ended_wall_ms = wall_clock_ms();
  const bool written = replace_file(kFolderFd, kExitFile, format(exit_), sync).has_value();
  has_exit_file_ = has_exit_file_ || written;
  return written;
}

bool Supervisor::anything_left() const {
  return has_children_ || (!manifest_.cgroup.empty() && is_populated(manifest_.cgroup));
}

}  // namespace berth::native
