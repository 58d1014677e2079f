#include "native/shim/termination.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>

namespace berth::native {
namespace {

/// How long the reader of a pipe has to finish, once the pipe has closed.
constexpr std::int64_t kReaderTimeMs = 1000;

/// berth-image, like a shell, only waits for the command that it has started.
constexpr std::array<std::string_view, 14> kShells{"sh",  "ash",  "bash", "busybox",    "dash",
                                                   "ksh", "mksh", "zsh",  "yash",       "bsd-csh",
                                                   "csh", "tcsh", "fish", "berth-image"};

std::string proc_file(pid_t pid, std::string_view name) {
  return join("/proc/" + std::to_string(pid), name);
}

/// By its program, since the name of a process is that of its script.
bool is_shell(pid_t pid) {
  std::string program = read_link(proc_file(pid, "exe"));
  program.erase(0, program.rfind('/') + 1);
  program.resize(std::min(program.size(), program.find(" (deleted)")));
  program.resize(program.find_last_not_of("0123456789.-") + 1);
  return std::ranges::count(kShells, program) > 0;
}

/// A process that waits for signals in sigwait() has neither a handler nor, meanwhile, a mask.
bool handles(pid_t pid, const ProcessInfo& info) {
  return has_signal(info.caught | info.blocked, SIGTERM) ||
         read_file(proc_file(pid, "wchan")).value_or("").find("sigtimedwait") != std::string::npos;
}

bool survives(pid_t pid, const ProcessInfo& info) {
  return has_signal(info.ignored, SIGTERM) || handles(pid, info);
}

/// Such as "pipe:[123]". Empty if the descriptor is no pipe.
std::string pipe_of(pid_t pid, std::string_view descriptor) {
  std::string target = read_link(proc_file(pid, descriptor));
  return target.starts_with("pipe:") ? target : "";
}

void signal_process(pid_t pid, const ProcessInfo& info, int signal) {
  send_signal(open_process({pid, info.start_time}), signal);
}

}  // namespace

/// A child that a live process starts after the signal is part of its answer to that, and is not
/// due.
std::vector<pid_t> Termination::find_due(const Processes& processes) {
  std::erase_if(known_, [&](const auto& entry) {
    const auto found = processes.find(entry.first);
    return found == processes.end() || found->second.start_time != entry.second.start_time;
  });
  std::vector<pid_t> due;
  std::vector<pid_t> tops;
  std::multimap<pid_t, pid_t> children;
  for (const auto& [pid, info] : processes) {
    Known& known = known_.try_emplace(pid, Known{info.start_time, info.parent}).first->second;
    children.emplace(info.parent, pid);
    if (known.due) {
      if (!known.signalled) due.push_back(pid);
    } else if (!processes.contains(info.parent) || known.parent != info.parent) {
      tops.push_back(pid);
    }
  }
  while (!tops.empty()) {
    const pid_t pid = tops.back();
    tops.pop_back();
    if (std::exchange(known_.at(pid).due, true)) continue;
    due.push_back(pid);
    if (!is_shell(pid) && handles(pid, processes.at(pid))) continue;
    const auto [first, last] = children.equal_range(pid);
    for (auto child = first; child != last; ++child) tops.push_back(child->second);
  }
  return due;
}

std::set<pid_t> Termination::find_spared(const Processes& processes, const std::vector<pid_t>& due,
                                         std::int64_t now_ms) {
  std::set<pid_t> doomed;
  std::multimap<std::string, pid_t> readers;
  for (const pid_t pid : due) {
    if (survives(pid, processes.at(pid))) continue;
    doomed.insert(pid);
    if (auto pipe = pipe_of(pid, "fd/0"); !pipe.empty()) readers.emplace(std::move(pipe), pid);
  }
  std::vector<pid_t> writers;
  for (const auto& [pid, info] : processes) {
    if (!readers.empty() && !doomed.contains(pid)) writers.push_back(pid);
  }
  std::set<pid_t> spared;
  const auto spare = [&](pid_t reader) {
    if (spared.insert(reader).second) writers.push_back(reader);
  };
  for (const auto& [pipe, reader] : readers) {
    const auto& fed = known_.at(reader).last_fed_ms;
    if (fed && now_ms - *fed < kReaderTimeMs) spare(reader);
  }
  while (!writers.empty()) {
    const pid_t writer = writers.back();
    writers.pop_back();
    for (const char* descriptor : {"fd/1", "fd/2"}) {
      const auto [first, last] = readers.equal_range(pipe_of(writer, descriptor));
      for (auto reader = first; reader != last; ++reader) {
        known_.at(reader->second).last_fed_ms = now_ms;
        spare(reader->second);
      }
    }
  }
  return spared;
}

void Termination::pass_on(const Processes& processes, std::int64_t now_ms) {
  // First, since the kernel hangs up on a stopped process whose parent goes.
  for (const auto& [pid, info] : processes) {
    if (info.stopped && !known_.contains(pid)) signal_process(pid, info, SIGCONT);
  }
  const std::vector<pid_t> due = find_due(processes);
  const std::set<pid_t> spared = find_spared(processes, due, now_ms);
  const bool any_handles = std::ranges::any_of(processes, [&](const auto& entry) {
    return known_.at(entry.first).due && handles(entry.first, entry.second);
  });
  worth_waiting_ = any_handles || !due.empty();

  for (const pid_t pid : due) {
    if (spared.contains(pid)) continue;
    const ProcessInfo& info = processes.at(pid);
    // The end of a terminal's leader would hang up on the others, so it only stands still for now.
    const bool waits = pid == terminal_leader_ && any_handles && !survives(pid, info);
    signal_process(pid, info, waits ? SIGSTOP : SIGTERM);
    if (!waits && (info.stopped || pid == terminal_leader_)) signal_process(pid, info, SIGCONT);
    known_.at(pid).signalled = !waits;
  }
}

}  // namespace berth::native
