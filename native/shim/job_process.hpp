#pragma once

#include <string>

#include "native/container/container_files.hpp"

namespace berth::native {

/// Like fork, with the child born in the v2 cgroup `cgroup`, if any. Moving a process instead can
/// stall for tens of milliseconds. A `sibling` becomes a child of the caller's parent.
Expected<pid_t> fork_into(const std::string& cgroup, bool sibling);

struct Stdio {
  int in = -1;  ///< With -1 it is /dev/null.
  int out = -1;
  int err = -1;
  bool terminal = false;
};

/// A job that has been forked, and allowed to run its command.
struct StartedJob {
  pid_t pid = 0;
  Fd errors;  ///< Closes at a successful exec; before that it may carry the cause of a failure.
};

/// Forks the job inside its cgroups, completes and writes `plan.manifest`, and only then lets the
/// job drop its privileges and run. If the shim dies before that, the job never runs.
Expected<StartedJob> start_job(LaunchPlan& plan, const Stdio& stdio);

/// Starts a further process in the job's cgroups.
Expected<pid_t> start_session(LaunchPlan plan, const Stdio& stdio);

/// The exit code of a job that failed to start for a cause other than its command.
inline constexpr int kStartFailedCode = 125;
/// Tells the shim, together with a cause in `errors`, that the cause lies with the node.
inline constexpr int kRefusedCode = 124;
// As a shell reports them.
inline constexpr int kCannotExecuteCode = 126;
inline constexpr int kNotFoundCode = 127;

}  // namespace berth::native
