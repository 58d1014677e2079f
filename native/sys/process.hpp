#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/cpu_list.hpp"
#include "native/sys/files.hpp"

namespace berth::native {

/// Returns the kernel's id of this boot.
std::string boot_id();

std::int64_t wall_clock_ms();
/// This clock is never set, and is the same for all processes of one boot.
std::int64_t monotonic_clock_ms();

std::string host_name();

/// The CPUs that this process may run on.
CpuSet own_cpus();
std::int64_t usable_cpus();
std::int64_t physical_memory();

/// `bytes` random bytes, in hexadecimal.
std::string random_hex(std::size_t bytes);

/// The null-terminated array that exec takes. It points into `strings`.
std::vector<char*> to_argv(std::vector<std::string>& strings);

/// Names one process within a boot, even after its pid has been reused.
struct ProcessIdentity {
  pid_t pid = 0;
  std::int64_t start_time = 0;
};

struct ProcessInfo {
  pid_t parent = 0;
  std::int64_t start_time = 0;
  bool ended = false;    ///< It is a zombie.
  bool stopped = false;  ///< A signal or a debugger has stopped it.
  std::string name;
  // Bit N - 1 stands for signal N, up to 31.
  std::int64_t blocked = 0;
  std::int64_t ignored = 0;
  std::int64_t caught = 0;
};

std::optional<ProcessInfo> process_info(pid_t pid);
ProcessIdentity identify(pid_t pid);

/// Whether SIGKILL or SIGTERM has been sent to the process and not yet taken effect.
bool is_being_killed(pid_t pid);

/// A pidfd for exactly this process, or none if it has ended.
Fd open_process(ProcessIdentity identity);
void send_signal(const Fd& process, int signal);
/// Returns whether the process ended in time.
bool wait_for_exit(const Fd& process, int timeout_ms);

/// The processes in a cgroup and in those beneath it.
std::vector<pid_t> cgroup_processes(const std::string& cgroup);
bool is_populated(const std::string& cgroup);
/// Sends one round of SIGKILL. On cgroup v1 a fork can slip past it, so repeat until it is empty.
void kill_cgroup(const std::string& cgroup);

/// Has the kernel take any job before this process when memory runs out, if it has the right to.
void shield_from_oom_killer();

/// Lifts the hard limit on locked memory for this process and its children. Without the right to do
/// so, it returns the limit that remains, in bytes.
std::optional<std::int64_t> unlimit_locked_memory();

}  // namespace berth::native
