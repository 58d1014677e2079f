#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "native/container/container_files.hpp"
#include "native/sys/process.hpp"

namespace berth::native {

using Processes = std::map<pid_t, ProcessInfo>;

/// The job's live processes: those in its cgroup or, with none, those that descend from this shim
/// or from the job's main process.
Processes find_processes(const Manifest& manifest);

inline bool has_signal(std::int64_t mask, int signal) {
  return ((static_cast<std::uint64_t>(mask) >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
}

/// Their names for a sentence, such as "python3, tee".
std::string names_of(const Processes& processes);

/// Its parent, that one's parent and so on, as far as they belong to the job.
std::vector<pid_t> ancestors_of(const Processes& processes, pid_t pid);

/// What a process would do with a signal.
struct Reaction {
  bool shell = false;
  bool wrapper = false;  ///< It only runs other programs, as a shell, `timeout` or torchrun does.
  bool filter = false;   ///< It ends with its input, and a signal only spoils its output.
  bool waits = false;    ///< It is doing nothing but wait for a child to end.
  bool ignores = false;
  bool handles = false;  ///< It has work to do on the signal, if only a shell's EXIT trap.
  bool traps = false;    ///< It is a shell that catches this signal in particular.
  bool saves = false;    ///< It handles the signal for the sake of work of its own.
};

Reaction reaction_of(const Processes& processes, pid_t pid, int signal);

/// A descriptor for a pipe, named or not.
struct PipeEnd {
  pid_t pid = 0;
  int descriptor = 0;
  std::pair<dev_t, ino_t> pipe;
  bool named = false;
  bool writes = false;  ///< One that reads as well, as the job's own output does, is no reader.
};

std::vector<PipeEnd> pipe_ends_of(pid_t pid);
/// Another descriptor for the same pipe, or none if the process has closed its own.
Fd reopen(const PipeEnd& end, int access);
bool has_unread_data(const PipeEnd& end);

}  // namespace berth::native
