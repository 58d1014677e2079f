#include "native/shim/termination.hpp"

#include <sys/ptrace.h>

#include <algorithm>
#include <csignal>
#include <ranges>

namespace berth::native {
namespace {

/// How long a reader that has other work too may go on, once its writers have gone.
constexpr std::int64_t kReaderTimeMs = 1000;

template <class Key, class Value>
auto values_at(const std::multimap<Key, Value>& map, const Key& key) {
  const auto [first, last] = map.equal_range(key);
  return std::ranges::subrange(first, last);
}

bool descends_from(const Processes& processes, pid_t pid, pid_t ancestor) {
  return std::ranges::count(ancestors_of(processes, pid), ancestor) > 0;
}

}  // namespace

/// Only named pipes and standard streams count. Programs use other pipes to talk among themselves.
class Plumbing {
 public:
  /// `inherited` gains the inputs that workers have merely inherited from their parents. They are
  /// remembered, since a parent closes its own when it ends, a moment before it is seen to be gone.
  Plumbing(const Processes& processes, const std::set<pid_t>& due, std::set<HeldPipe>& inherited) {
    std::multimap<std::pair<dev_t, ino_t>, PipeEnd> read_ends;
    std::vector<PipeEnd> write_ends;
    for (const auto& [pid, info] : processes) {
      for (const PipeEnd& end : pipe_ends_of(pid)) {
        if (end.writes) {
          write_ends.push_back(end);
        } else {
          read_ends.emplace(end.pipe, end);
        }
      }
    }
    std::set<HeldPipe> opened;
    for (const auto& [pipe, end] : read_ends) opened.emplace(end.pid, pipe);
    std::erase_if(inherited, [&](const HeldPipe& held) { return !opened.contains(held); });
    for (const auto& [pid, pipe] : opened) {
      if (opened.contains({processes.at(pid).parent, pipe})) inherited.emplace(pid, pipe);
    }
    std::erase_if(read_ends, [&](const auto& entry) {
      const PipeEnd& end = entry.second;
      return !due.contains(end.pid) && inherited.contains({end.pid, end.pipe});
    });
    for (const auto& [pipe, end] : read_ends) {
      if (end.named || end.descriptor == STDIN_FILENO) inputs.push_back(end);
    }
    for (const PipeEnd& from : write_ends) {
      for (const auto& [pipe, to] : values_at(read_ends, from.pipe)) {
        const bool standard = std::min(from.descriptor, to.descriptor) <= STDERR_FILENO;
        if (from.pid == to.pid || !(standard || to.named)) continue;
        readers.emplace(from.pid, to.pid);
        if (descends_from(processes, from.pid, to.pid)) collected.emplace(to.pid, to);
      }
    }
    // A launcher that also writes to its program is upstream of it only by way of a circle.
    std::erase_if(readers, [&](const auto& entry) {
      return collected.contains(entry.first) && descends_from(processes, entry.second, entry.first);
    });
  }

  std::vector<PipeEnd> inputs;
  std::multimap<pid_t, pid_t> readers;      ///< By writer.
  std::multimap<pid_t, PipeEnd> collected;  ///< What a process reads from its own descendants.
};

void Termination::begin(const Order& order) {
  order_ = order;
  is_first_round_ = true;
  for (auto& [pid, known] : known_) known.progress = {};
}

bool Termination::is_unfinished() const {
  return std::ranges::any_of(known_, [](const auto& entry) {
    return !entry.second.progress.done || entry.second.hold != Hold::none;
  });
}

bool Termination::handles(pid_t pid) const {
  const auto found = known_.find(pid);
  return found != known_.end() && found->second.progress.reaction.value_or(Reaction{}).handles;
}

bool Termination::holds_exit_trap() const {
  return std::ranges::any_of(known_, [](const auto& entry) {
    const Known& known = entry.second;
    const Reaction reaction = known.progress.reaction.value_or(Reaction{});
    return reaction.shell && reaction.handles && !known.progress.done &&
           (known.hold != Hold::none || known.progress.collects);
  });
}

bool Termination::is_kept_waiting(pid_t pid) const {
  const auto found = known_.find(pid);
  if (found == known_.end()) return false;
  const Known& known = found->second;
  return known.hold != Hold::none ||
         (reading_.contains(pid) && !known.progress.reaction.value_or(Reaction{}).saves);
}

bool Termination::is_in_grace(std::int64_t now_ms) const {
  return now_ms < order_.at_ms + order_.grace_ms;
}

void Termination::send(pid_t pid, int signal) const {
  send_signal(open_process({pid, known_.at(pid).start_time}), signal);
}

/// Tracing halts only the main thread, so torchrun still serves its workers' store. It also ends
/// with the shim, and never makes the kernel hang up on an orphaned process group.
void Termination::hold(pid_t pid) {
  Known& known = known_.at(pid);
  if (known.hold != Hold::none || !open_process({pid, known.start_time})) return;
  if (::ptrace(PTRACE_SEIZE, pid, nullptr, nullptr) == 0) {
    ::ptrace(PTRACE_INTERRUPT, pid, nullptr, nullptr);
    known.hold = Hold::traced;
  } else {
    send(pid, SIGSTOP);
    known.hold = Hold::stopped;
  }
}

void Termination::release(pid_t pid) {
  Known& known = known_.at(pid);
  if (known.hold == Hold::stopped) send(pid, SIGCONT);
  if (known.hold == Hold::traced) {
    // It may not have halted yet, or have halted on its way to a signal that it must still get.
    siginfo_t cause{};
    if (::ptrace(PTRACE_GETSIGINFO, pid, nullptr, &cause) != 0) return;
    const bool by_hold = cause.si_code == (cause.si_signo | (PTRACE_EVENT_STOP << 8));
    ::ptrace(PTRACE_DETACH, pid, nullptr, std::intptr_t{by_hold ? 0 : cause.si_signo});
  }
  known.hold = Hold::none;
}

void Termination::take_stock(const Processes& processes) {
  std::erase_if(known_, [&](const auto& entry) {
    const auto found = processes.find(entry.first);
    return found == processes.end() || found->second.start_time != entry.second.start_time;
  });
  children_.clear();
  for (const auto& [pid, info] : processes) {
    children_.emplace(processes.contains(info.parent) ? info.parent : 0, pid);
    const auto [entry, is_new] = known_.try_emplace(pid);
    Known& known = entry->second;
    if (is_new) {
      known.start_time = info.start_time;
      known.parent = info.parent;
      known.progress.done = order_.signal == SIGINT && !is_first_round_;
    }
    // First, since the kernel hangs up on a stopped process whose parent goes.
    if ((is_new || is_first_round_) && !known.progress.done && info.stopped &&
        known.hold == Hold::none)
      send(pid, SIGCONT);
  }
  is_first_round_ = false;
}

bool Termination::is_sheltered(pid_t pid, pid_t parent) const {
  if (!known_.contains(parent) || known_.at(pid).parent != parent) return false;
  const Progress& above = known_.at(parent).progress;
  if (!above.reaction) return true;
  // A terminal sends SIGINT to a whole process group, so programs do not pass it on within theirs.
  if (order_.signal == SIGINT && ::getpgid(pid) == ::getpgid(parent)) return false;
  // What a process starts after the signal, or while it reads, is part of its answer.
  return above.done || above.fed_ms || (above.reaction->handles && !above.reaction->wrapper);
}

std::vector<pid_t> Termination::find_due(const Processes& processes) {
  std::vector<pid_t> due;
  std::vector<pid_t> parents{0};
  while (!parents.empty()) {
    const pid_t parent = parents.back();
    parents.pop_back();
    for (const auto& [ignored, pid] : values_at(children_, parent)) {
      parents.push_back(pid);
      Known& known = known_.at(pid);
      auto& reaction = known.progress.reaction;
      if (!reaction && (known.progress.done || is_sheltered(pid, parent))) {
        known.progress.was_sheltered = true;
        continue;
      }
      // A program may drop its handler while it saves, so the last look before the signal counts.
      if (!reaction || (!known.progress.done && known.hold == Hold::none))
        reaction = reaction_of(processes, pid, order_.signal);
      due.push_back(pid);
    }
  }
  return due;
}

/// What a mere reader has started is part of its reading.
std::set<pid_t> Termination::downstream_of(std::vector<pid_t> writers,
                                           const Plumbing& plumbing) const {
  std::set<pid_t> found;
  const auto add = [&](const auto& entries) {
    for (const auto& [ignored, pid] : entries) {
      if (found.insert(pid).second) writers.push_back(pid);
    }
  };
  while (!writers.empty()) {
    const pid_t pid = writers.back();
    writers.pop_back();
    add(values_at(plumbing.readers, pid));
    const Progress& progress = known_.at(pid).progress;
    const bool reads = found.contains(pid) || progress.fed_ms;
    if (reads && !progress.wraps && !progress.reaction.value_or(Reaction{}).saves)
      add(values_at(children_, pid));
  }
  return found;
}

void Termination::find_readers(const Processes& processes, const std::vector<pid_t>& due,
                               const Plumbing& plumbing, std::int64_t now_ms) {
  std::vector<pid_t> writers;
  for (const pid_t pid : due) {
    const Reaction reaction = known_.at(pid).progress.reaction.value_or(Reaction{});
    // No kill follows SIGINT, so a reader would wait for ever for a writer that ignores it.
    const bool lives_on = reaction.handles || (reaction.ignores && order_.signal != SIGINT);
    if (lives_on || reading_.contains(pid)) writers.push_back(pid);
    if (!reaction.saves) continue;
    for (const pid_t above : ancestors_of(processes, pid)) known_.at(above).progress.wraps = true;
  }
  if (order_.for_leftovers) {
    const auto own = pipe_ends_of(::getpid());
    for (const PipeEnd& input : plumbing.inputs) {
      Progress& progress = known_.at(input.pid).progress;
      if (std::ranges::count(own, input.pipe, &PipeEnd::pipe) > 0) continue;
      if (!progress.reaction.value_or(Reaction{}).filter && !has_unread_data(input)) continue;
      progress.fed_ms = now_ms;
      writers.push_back(input.pid);
    }
  }
  for (const pid_t pid : downstream_of(writers, plumbing)) {
    Progress& progress = known_.at(pid).progress;
    // A worker does not become a reader by outliving its parent.
    if (progress.fed_ms || !progress.was_sheltered || !progress.reaction) progress.fed_ms = now_ms;
  }
  settle_who_reads(due, plumbing, now_ms);
}

void Termination::settle_who_reads(const std::vector<pid_t>& due, const Plumbing& plumbing,
                                   std::int64_t now_ms) {
  reading_.clear();
  for (const pid_t pid : due) {
    Progress& progress = known_.at(pid).progress;
    if (progress.done || !progress.fed_ms) continue;
    progress.collects = progress.collects || (progress.wraps && plumbing.collected.contains(pid));
    const bool lately = now_ms - *progress.fed_ms < kReaderTimeMs;
    bool reads = !progress.wraps;
    if (progress.collects) {
      reads = lately && (progress.reaction.value_or(Reaction{}).wrapper || is_in_grace(now_ms));
    } else if (progress.reaction.value_or(Reaction{}).saves) {
      reads = lately && now_ms < order_.at_ms + (order_.grace_ms / 2);
    }
    if (reads) reading_.insert(pid);
  }
}

std::set<pid_t> Termination::find_needed_wrappers(const Processes& processes,
                                                  const std::vector<pid_t>& due,
                                                  const Plumbing& plumbing,
                                                  std::int64_t now_ms) const {
  std::set<pid_t> needed;
  for (const pid_t pid : due) {
    const bool reads = reading_.contains(pid);
    if (!reads && !handles(pid)) continue;
    // A leader may signal its whole group, and its end hangs up its terminal.
    std::vector<pid_t> above = ancestors_of(processes, pid);
    above.insert(above.end(), {::getpgid(pid), ::getsid(pid)});
    for (const pid_t wrapper : above) {
      if (wrapper == pid || !known_.contains(wrapper) || needed.contains(wrapper)) continue;
      const Progress& progress = known_.at(wrapper).progress;
      const auto& reaction = progress.reaction;
      if (!reaction || progress.done || reading_.contains(wrapper)) continue;
      // Python's subprocess.run answers SIGINT by killing its child a quarter of a second later.
      const bool launches = order_.signal == SIGINT && reaction->waits && is_in_grace(now_ms);
      // A trap may be what tells the program to save.
      if (reaction->traps || (reaction->handles && !reaction->wrapper && !launches)) continue;
      // The wrapper's own reader cannot end before it.
      if (!reads || !downstream_of({wrapper}, plumbing).contains(pid)) needed.insert(wrapper);
    }
  }
  return needed;
}

void Termination::pass_on(const Processes& processes, std::int64_t now_ms) {
  take_stock(processes);
  std::vector<pid_t> due = find_due(processes);
  const Plumbing plumbing(processes, {due.begin(), due.end()}, inherited_inputs_);
  find_readers(processes, due, plumbing, now_ms);
  const std::set<pid_t> needed = find_needed_wrappers(processes, due, plumbing, now_ms);
  worth_waiting_ = std::ranges::any_of(
      due, [&](pid_t pid) { return handles(pid) || !known_.at(pid).progress.done; });

  for (const pid_t pid : due) {
    Known& known = known_.at(pid);
    if (needed.contains(pid)) hold(pid);
    // A shell that has to go on reading is kept from its next command by an input that never ends.
    if (known.progress.collects && reading_.contains(pid) && known.plugs.empty() &&
        known.progress.reaction.value_or(Reaction{}).shell) {
      for (const auto& [ignored, end] : values_at(plumbing.collected, pid))
        known.plugs.push_back(reopen(end, O_WRONLY));
    }
  }
  // A program hears of the stop before it sees its input end.
  std::ranges::stable_partition(due, [&](pid_t pid) { return handles(pid); });
  for (const pid_t pid : due) {
    Known& known = known_.at(pid);
    if (needed.contains(pid)) continue;
    if (!reading_.contains(pid) && !std::exchange(known.progress.done, true)) {
      send(pid, order_.signal);
      if (processes.at(pid).stopped && known.hold == Hold::none) send(pid, SIGCONT);
      known.plugs.clear();
    }
    release(pid);
  }
}

}  // namespace berth::native
