#include "core/node/health_check.hpp"

namespace berth::core {

void HealthCheck::begin() {
  state_.awaits_health_check = state_.settings.health_check_interval.has_value();
  if (state_.awaits_health_check) {
    run();
  } else {
    state_.self.set_health_fault("", state_.step.writes);  // No check could ever clear it.
  }
}

void HealthCheck::run_if_due(Now now) {
  if (due_at_ && now.uptime >= *due_at_) run();
}

void HealthCheck::take(const Expected<>& outcome, Now now) {
  if (std::exchange(outdated_, false)) {
    run();
    return;
  }
  due_at_ = now.uptime + state_.settings.health_check_interval.value_or(Duration(0));
  state_.self.set_health_fault(outcome ? "" : "its health check " + outcome.error().message,
                               state_.step.writes);
  if (std::exchange(state_.awaits_health_check, false)) {
    reporter_.publish_status();
  } else {
    reporter_.publish_fault();
  }
}

void HealthCheck::resume() {
  if (!state_.settings.health_check_interval) return;
  state_.self.set_health_fault("", state_.step.writes);
  if (due_at_) {
    run();
  } else {
    outdated_ = true;
  }
}

void HealthCheck::run() {
  due_at_.reset();
  state_.step.actions.emplace_back(RunScript{RunScript::Kind::health_check});
}

}  // namespace berth::core
