#pragma once

// A daemon's duties to whoever runs it: its log, and the service manager's protocol. No CAF shows
// here.

#include <functional>
#include <string>

#include "config/daemon/daemon_config.hpp"

namespace berth::actors {

/// Comes before a daemon starts, and holds for its plugins' processes too. Unless `file` is empty,
/// that becomes standard error, and is kept small.
Expected<> direct_log(config::LogFormat format, const std::string& file);

/// Logs to standard error: as JSON, for the journal if it leads there, or else as dated lines.
void start_log(const std::string& name, const std::string& level);

/// While it lives, this thread's lines are gathered, to be written at once. A warning ends the
/// wait.
class LogBurst {
 public:
  LogBurst();
  LogBurst(const LogBurst&) = delete;
  LogBurst& operator=(const LogBurst&) = delete;
  ~LogBurst();
};

/// Once the file of `direct_log` is too large, moves its content to FILE.1.
void trim_log();

/// Says why a daemon did not start, in the log's format and to the service manager.
void report_failed_start(const std::string& name, const std::string& why);

/// Tells the service manager that the daemon is up. Only the first call counts.
void announce_ready();

/// The main actor calls this at each tick, so that the service manager restarts one that hangs.
/// It implies readiness: a node whose scheduler is down must not hold up its host's boot.
void show_life();

/// From now on SIGHUP makes `sleep_forever` start the program anew, unless `check` fails. Call it
/// before any thread starts.
void restart_on_hangup(std::function<Expected<>()> check);

}  // namespace berth::actors
