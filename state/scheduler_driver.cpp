#include "state/scheduler_driver.hpp"

namespace berth::state {

void SchedulerDriver::on_message(Inbox::Message message, Urgency urgency) {
  inbox_.add(std::move(message), urgency);
  schedule_inbox();
}

void SchedulerDriver::on_disconnected(core::ConnectionId connection) {
  inbox_.add_disconnect(connection);
  schedule_inbox();
}

void SchedulerDriver::apply(core::SchedulerStep step) {
  apply(std::move(step), Urgency::normal);
}

void SchedulerDriver::schedule_inbox() {
  if (!std::exchange(inbox_is_scheduled_, true))
    host_.call_after(Duration(0), [this] { process_inbox(); });
}

/// It handles one normal event at a time, so that urgent requests can arrive in between.
void SchedulerDriver::process_inbox() {
  inbox_is_scheduled_ = false;
  if (auto urgent = inbox_.take_urgent(); !urgent.empty())
    apply(scheduler_.on_messages(std::move(urgent), host_.now()), Urgency::urgent);
  Inbox::Event next = inbox_.take_normal();
  if (const auto* closed = std::get_if<core::ConnectionId>(&next)) {
    apply(scheduler_.on_disconnected(*closed, host_.now()));
  } else if (auto& messages = std::get<Inbox::Messages>(next); !messages.empty()) {
    apply(scheduler_.on_messages(std::move(messages), host_.now()));
  }
  if (!inbox_.empty()) schedule_inbox();
}

void SchedulerDriver::apply(core::SchedulerStep step, Urgency urgency) {
  host_.on_step(step);
  unsynced_.mark_durable(driver_.durable_batch());
  unsynced_.add(step.writes, driver_.open_batch());
  if (urgency == Urgency::urgent) release_synced_shows(step.actions);
  if (step.actions.empty()) {
    driver_.defer(std::move(step));
  } else {
    driver_.commit(std::move(step));
  }
}

/// Performs at once, and removes from `actions`, each ShowJob whose job has no unsynced change.
void SchedulerDriver::release_synced_shows(std::vector<core::SchedulerAction>& actions) {
  std::vector<core::SchedulerAction> released;
  std::vector<core::SchedulerAction> held;
  for (core::SchedulerAction& action : actions) {
    const auto* query = std::get_if<core::Query>(&action);
    const bool may_bypass =
        query != nullptr && query->request.has_show_job() && !unsynced_.contains(query->subject());
    (may_bypass ? released : held).push_back(std::move(action));
  }
  actions = std::move(held);
  if (!released.empty()) host_.perform(std::move(released));
}

}  // namespace berth::state
