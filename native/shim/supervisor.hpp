#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "native/shim/control.hpp"
#include "native/shim/job_process.hpp"
#include "native/shim/output.hpp"
#include "native/shim/sessions.hpp"

namespace berth::native {

/// Sees one job through: its output, its time limit, orders to stop, its exit, and the end of
/// whatever it leaves behind.
class Supervisor {
 public:
  /// Without `started`, the job is another shim's child, and its exit code cannot be learnt.
  Supervisor(Manifest manifest, std::array<OutputStream, 2> streams,
             std::optional<StartedJob> started, Sessions sessions);

  /// Returns once no process of the job is left and its result is on disk.
  void run();

 private:
  void supervise();
  void wait_for_events();
  void reap_children();
  void obey(const StopRequest& request);
  void stop(ExitRecord::Cause cause, int signal, std::int64_t grace_ms);
  void check_deadlines();
  void signal_job(int signal) const;
  void record_exit(std::optional<int> status);
  void kill_leftovers() const;
  [[nodiscard]] bool anything_left() const;
  [[nodiscard]] std::optional<std::int64_t> time_limit_at() const;

  Manifest manifest_;
  std::array<OutputStream, 2> streams_;
  Sessions sessions_;
  ControlSocket control_;
  bool is_parent_;
  Fd start_errors_;
  Fd child_signals_;
  Fd adopted_job_;

  bool job_running_ = true;
  bool has_children_ = false;
  std::optional<ExitRecord> unwritten_exit_;
  std::optional<ExitRecord::Cause> stop_cause_;
  bool interrupted_ = false;  // A signal with no kill to follow counts only if the job then fails.
  std::int64_t obeyed_serial_ = 0;
  std::optional<std::int64_t> kill_at_;  // On the boot clock. From then on, kill at every turn.
};

}  // namespace berth::native
