#include "native/shim/ending.hpp"

#include <algorithm>
#include <csignal>

namespace berth::native {
namespace {

/// For what a job leaves behind, such as the `tee` that has its last line.
constexpr std::int64_t kFlushMs = 2000;
/// For a script's EXIT trap, once its program has outlasted the grace period and been killed.
constexpr std::int64_t kExitTrapMs = 5000;
/// How long killed processes may linger before the node is told. Freeing much memory takes a while.
constexpr std::int64_t kStuckAfterMs = 3000;
constexpr std::int64_t kLongestPauseMs = 250;

}  // namespace

void Ending::interrupt(std::int64_t now, std::int64_t grace_ms) {
  interrupted_at_ = next_act_ = now;
  if (!terminating_) termination_.begin({.signal = SIGINT, .at_ms = now, .grace_ms = grace_ms});
}

void Ending::stop(std::int64_t now, std::int64_t grace_ms) {
  signal_at_ = kill_at_ ? std::min(signal_at_, now) : now;
  kill_at_ = std::min(now + grace_ms, kill_at_.value_or(INT64_MAX));
  had_grace_ = had_grace_ && grace_ms > 0;
  next_act_ = now;
}

void Ending::follow_main_exit(const Manifest& manifest, std::int64_t now) {
  next_act_ = main_ended_at_ = now;
  if (kill_at_) return;
  const auto catches_interrupt = [&](const auto& entry) {
    return termination_.handles(entry.first) || has_signal(entry.second.caught, SIGINT);
  };
  const bool busy =
      was_interrupted() && std::ranges::any_of(find_processes(manifest), catches_interrupt);
  left_behind_ = true;
  signal_at_ = now + std::max(kFlushMs, busy ? manifest.grace_ms : 0);
  kill_at_ = signal_at_ + manifest.grace_ms;
}

void Ending::act(const Manifest& manifest, std::int64_t now) {
  if (!next_act_ || now < *next_act_) return;
  // Nothing announces an orphan, or on cgroup v1 that all have gone, so look at lengthening
  // intervals.
  std::int64_t since = std::max(main_ended_at_, interrupted_at_.value_or(0));
  std::int64_t next_step = INT64_MAX;
  for (const std::int64_t step : {signal_at_, kill_at_.value_or(0)}) {
    if (step <= now) since = std::max(since, step);
    if (step > now) next_step = std::min(next_step, step);
  }
  next_act_ = std::min(next_step, now + std::clamp<std::int64_t>(now - since, 1, kLongestPauseMs));
  if (!kill_at_ || now < signal_at_) {
    if (was_interrupted()) termination_.pass_on(find_processes(manifest), now);
    if (!kill_at_ && !termination_.is_unfinished()) next_act_.reset();
    return;
  }

  Processes processes = find_processes(manifest);
  if (now < *kill_at_) {
    if (!std::exchange(terminating_, true))
      termination_.begin({SIGTERM, now, *kill_at_ - now, left_behind_});
    termination_.pass_on(processes, now);
    if (!left_behind_) return;
    std::erase_if(processes,
                  [&](const auto& entry) { return !termination_.has_signalled(entry.first); });
    if (killed_.empty()) killed_ = names_of(processes);
    // What only ignores the signal would hold the devices of a finished job for nothing.
    if (!termination_.is_worth_waiting()) kill_at_ = next_act_ = now;
    return;
  }
  kill(manifest, std::move(processes), now);
}

/// A wrapper whose EXIT trap has yet to run is spared once, for a short while.
void Ending::kill(const Manifest& manifest, Processes processes, std::int64_t now) {
  const bool spare_wrappers =
      terminating_ && had_grace_ && !spared_wrappers_ && termination_.holds_exit_trap();
  if (spare_wrappers) {
    spared_wrappers_ = true;
    kill_at_ = now + kExitTrapMs;
    next_act_ = now + 1;
    std::erase_if(processes,
                  [&](const auto& entry) { return termination_.is_kept_waiting(entry.first); });
  }
  if (killed_.empty() && (left_behind_ || had_grace_)) killed_ = names_of(processes);
  if (!spare_wrappers && !manifest.cgroup.empty()) kill_cgroup(manifest.cgroup);
  for (const auto& [pid, info] : processes)
    send_signal(open_process({pid, info.start_time}), SIGKILL);
}

bool Ending::is_stuck(std::int64_t now) const {
  return kill_at_ && now - *kill_at_ > kStuckAfterMs;
}

void Ending::describe(ExitRecord& exit) const {
  if (killed_.empty()) return;
  exit.killed = killed_;
  exit.left_behind = left_behind_;
}

}  // namespace berth::native
