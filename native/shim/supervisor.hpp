#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "native/shim/control.hpp"
#include "native/shim/ending.hpp"
#include "native/shim/job_process.hpp"
#include "native/shim/output.hpp"
#include "native/shim/sessions.hpp"

namespace berth::native {

/// Supervises one job. It keeps the output, enforces the time limit, obeys orders to stop, records
/// the exit, and ends whatever the job leaves behind.
class Supervisor {
 public:
  /// Without `started`, the job is another shim's child, and its exit code cannot be learnt.
  Supervisor(Manifest manifest, std::array<OutputStream, 2> streams,
             std::optional<StartedJob> started, Sessions sessions);

  /// Returns once no process of the job is left and its result is on disk.
  void run();

 private:
  void supervise();
  void serve_node();
  void wait_for_events(bool processes_left);
  void reap_children();
  void stop(ExitRecord::Cause cause, std::int64_t grace_ms);
  void check_time_limit();
  void look_around();
  void note_main_exit(std::optional<int> status);
  bool record_exit(Sync sync);
  [[nodiscard]] bool anything_left() const;
  [[nodiscard]] std::optional<std::int64_t> time_limit_at() const;

  Manifest manifest_;
  std::array<OutputStream, 2> streams_;
  Sessions sessions_;
  ControlSocket control_;
  Ending ending_;
  bool is_parent_;
  Fd start_errors_;
  Fd child_signals_;
  Fd adopted_job_;
  bool job_running_ = true;
  bool has_children_ = false;
  bool has_folder_ = true;
  bool has_exit_file_ = false;
  bool timed_out_ = false;
  ExitRecord exit_;  // It is filled in once the main process has ended.
  std::optional<ExitRecord::Cause> stop_cause_;
  std::int64_t obeyed_serial_ = 0;
  std::int64_t next_look_ms_;  // It is on the monotonic clock.
};

}  // namespace berth::native
