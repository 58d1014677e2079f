#pragma once

// The scheduler's web page, JSON API and metrics. Each connection has a thread, which is a client
// on the scheduler's socket like any other.

#include <chrono>
#include <memory>
#include <string>

#include "config/daemon/daemon_config.hpp"

namespace berth::http {

/// Checks the settings as a start would, but opens no port.
Expected<> check_settings(const config::HttpConfig& config);

/// Once it is started, the server runs until the process ends.
class Server {
 public:
  /// Opens the port. Connections wait until `start`.
  static Expected<Server> open(const config::SchedulerConfig& config);

  void start() const;

  /// Returns a URL such as http://127.0.0.1:7471.
  [[nodiscard]] const std::string& address() const;

  /// Returns what an admin has to know about the port, such as that it is not the former one.
  [[nodiscard]] const std::string& warning() const;

  /// Records for the metrics how long a batch of `records` took to reach the disk.
  void observe_sync(std::chrono::duration<double> time, std::size_t records) const;

  struct State;

 private:
  explicit Server(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace berth::http
