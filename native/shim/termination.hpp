#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "native/shim/job_processes.hpp"

namespace berth::native {

/// Gives each of a job's programs SIGTERM once, at a time at which that cannot spoil another's
/// work.
///
/// The signal passes down through shells and through processes that do not handle it. It stops at
/// any other process that does, which may need its workers in order to save. What such a process
/// leaves behind is signalled once it has gone. A process that only reads a pipe from one that
/// lives on, as `tee` does, is spared until that pipe has closed.
class Termination {
 public:
  /// `terminal_leader` is the process that controls the job's terminal, or 0.
  explicit Termination(pid_t terminal_leader) : terminal_leader_(terminal_leader) {}

  /// Signals whatever is due. Call it again from time to time, for as long as processes are left.
  void pass_on(const Processes& processes, std::int64_t now_ms);

  /// Whether the last round found a process that may still end in good order.
  [[nodiscard]] bool is_worth_waiting() const { return worth_waiting_; }

 private:
  struct Known {
    std::int64_t start_time = 0;
    pid_t parent = 0;
    bool due = false;  // No process that handles the signal shelters it.
    bool signalled = false;
    std::optional<std::int64_t> last_fed_ms;  // When its input last had a writer that lives on.
  };

  /// Returns the processes that are due, parents first.
  std::vector<pid_t> find_due(const Processes& processes);
  std::set<pid_t> find_spared(const Processes& processes, const std::vector<pid_t>& due,
                              std::int64_t now_ms);

  pid_t terminal_leader_;
  std::map<pid_t, Known> known_;
  bool worth_waiting_ = true;
};

}  // namespace berth::native
