#pragma once

#include <cstdint>
#include <optional>

#include "native/container/container_files.hpp"
#include "native/shim/termination.hpp"

namespace berth::native {

/// Ends a job's processes, politely first. All times are on the monotonic clock.
class Ending {
 public:
  /// Sends SIGINT, with no kill to follow.
  void interrupt(std::int64_t now, std::int64_t grace_ms);

  /// Sends SIGTERM from now on, and kills what is left after the grace period. A script that
  /// has stood still until then gets a moment more for its EXIT trap. An order never lengthens the
  /// time that an earlier one has given.
  void stop(std::int64_t now, std::int64_t grace_ms);

  /// For what outlasts the main process. Unless the job is being stopped, that gets a moment to end
  /// by itself, and then SIGTERM. A program that is busy with a Ctrl-C gets the grace period first.
  void follow_main_exit(const Manifest& manifest, std::int64_t now);

  /// Signals and kills whatever is due. It is called only while processes are left.
  void act(const Manifest& manifest, std::int64_t now);

  /// When `act` is due next, if the ending has begun.
  [[nodiscard]] std::optional<std::int64_t> next_act() const { return next_act_; }

  [[nodiscard]] bool is_stopping() const { return kill_at_.has_value(); }
  [[nodiscard]] bool was_interrupted() const { return interrupted_at_.has_value(); }
  /// Whether processes have outlived their kill for so long that the node should know.
  [[nodiscard]] bool is_stuck(std::int64_t now) const;

  /// Adds which processes it has had to end.
  void describe(ExitRecord& exit) const;

 private:
  void kill(const Manifest& manifest, Processes processes, std::int64_t now);

  Termination termination_;
  std::optional<std::int64_t> next_act_;
  std::optional<std::int64_t> kill_at_;
  std::optional<std::int64_t> interrupted_at_;
  std::int64_t signal_at_ = 0;
  std::int64_t main_ended_at_ = 0;
  bool terminating_ = false;      // SIGTERM is on its way.
  bool left_behind_ = false;      // The main process ended by itself.
  bool had_grace_ = true;         // Nobody has asked for a kill at once.
  bool spared_wrappers_ = false;  // The grace period is over, and EXIT traps have their time.
  std::string killed_;
};

}  // namespace berth::native
