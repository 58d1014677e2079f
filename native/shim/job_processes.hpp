#pragma once

#include <map>
#include <string>

#include "native/container_files.hpp"
#include "native/process.hpp"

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

}  // namespace berth::native
