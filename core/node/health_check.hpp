#pragma once

#include <optional>

#include "base/failure.hpp"
#include "core/node/reporter.hpp"

namespace berth::core {

/// Has the operator's health check run when the node starts and at intervals, and keeps the node
/// out of service from a failure until the next success or an admin's resume.
///
/// Invariant: at most one check is under way, and nothing starts before the first one has ended.
class HealthCheck {
 public:
  HealthCheck(NodeState& state, Reporter& reporter) : state_(state), reporter_(reporter) {}

  /// Call it once, when the node starts.
  void begin();
  void run_if_due(Now now);
  void take(const Expected<>& outcome, Now now);

  /// Forgets the latest failure, and checks again at once.
  void resume();

 private:
  void run();

  NodeState& state_;
  Reporter& reporter_;
  std::optional<Duration> due_at_;  // It is unset while a check is under way.
  bool outdated_ = false;           // The check under way began before an admin's resume.
};

}  // namespace berth::core
