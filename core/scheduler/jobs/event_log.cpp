#include "core/scheduler/jobs/event_log.hpp"

#include "core/scheduler/jobs/task_group.hpp"

namespace berth::core {

pb::JobEvent& EventLog::add(pb::JobEvent::Kind kind, pb::JobStatus& status) {
  status.set_events(status.events() + 1);
  pb::JobEvent& event = *unwritten_.add_events();
  event.set_sequence(status.events());
  event.set_kind(kind);
  event.set_state(status.state());
  if (kind == pb::JobEvent::ENDED) {
    if (status.has_exit_code()) event.set_exit_code(status.exit_code());
    event.set_reason(status.reason());
    *event.mutable_end() = status.end();
  }
  return event;
}

pb::JobEvent& EventLog::add(pb::JobEvent::Kind kind, pb::JobStatus& status, const pb::Task& task) {
  const pb::Attempt& last = last_attempt_of(task);
  pb::JobEvent& event = add(kind, status);
  *event.mutable_container() = last.assignment().container();
  event.set_node(last.node());
  event.set_state(task.state());
  if (last.result().has_exit_code()) event.set_exit_code(last.result().exit_code());
  if (!last.has_result()) return event;
  event.set_reason(task.reason());
  if (task.has_end()) {
    *event.mutable_end() = task.end();
  } else {
    event.mutable_end()->set_cause(last.result().end().cause());
  }
  return event;
}

pb::JobEvent& EventLog::add(pb::JobEvent::Kind kind, pb::JobStatus& status,
                            const pb::Executor& executor) {
  pb::JobEvent& event = add(kind, status);
  *event.mutable_container() = executor.slot().assignment().container();
  event.set_node(executor.slot().node());
  event.clear_state();
  return event;
}

void EventLog::write(JobId job, Now now, Writes& writes) {
  if (unwritten_.events().empty()) return;
  pb::JobEvents& written = *put(writes).mutable_job_events() = std::exchange(unwritten_, {});
  written.set_job(number(job));
  for (pb::JobEvent& event : *written.mutable_events()) event.set_at(now.wall_ms);
}

}  // namespace berth::core
