#pragma once

#include "core/scheduler/scheduler.hpp"
#include "state/driver.hpp"
#include "state/inbox.hpp"
#include "state/unsynced_jobs.hpp"

namespace berth::state {

/// Drives the scheduler. It adds three rules to `Driver`:
///
/// 1. Messages wait in an `Inbox`, where urgent requests overtake the others.
/// 2. A step without actions, such as the news that a task has started, is deferred.
/// 3. An urgent ShowJob bypasses the group commit if all changes to its job are durable.
///
/// Invariant: that of `Driver`, but for the third rule. Under that rule too, the store has all that
/// the scheduler knew of the job when it took the request. So an answer shows nothing that a crash
/// could undo, and misses nothing that was acknowledged.
class SchedulerDriver {
 public:
  using Host = DriverHost<core::SchedulerAction>;

  SchedulerDriver(core::Scheduler& scheduler, CommitLog& log, Host& host)
      : scheduler_(scheduler), host_(host), driver_(log, host) {}

  /// These two reach the scheduler once the host has delivered what else has already arrived.
  void on_message(Inbox::Message message, Urgency urgency);
  void on_disconnected(core::ConnectionId connection);

  /// Takes the step of any other event, which the host gives to the scheduler itself.
  void apply(core::SchedulerStep step);

 private:
  void schedule_inbox();
  void process_inbox();
  void apply(core::SchedulerStep step, Urgency urgency);
  void release_synced_shows(std::vector<core::SchedulerAction>& actions);

  core::Scheduler& scheduler_;
  Host& host_;
  Driver<core::SchedulerAction> driver_;
  Inbox inbox_;
  bool inbox_is_scheduled_ = false;
  UnsyncedJobs unsynced_;
};

}  // namespace berth::state
