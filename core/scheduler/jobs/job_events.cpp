// What a job's followers are told.

#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {

pb::JobEvent& Job::note(pb::JobEvent::Kind kind) {
  status_.set_events(status_.events() + 1);
  pb::JobEvent& event = *events_.add_events();
  event.set_sequence(status_.events());
  event.set_kind(kind);
  event.set_state(status_.state());
  if (kind == pb::JobEvent::ENDED) {
    if (status_.has_exit_code()) event.set_exit_code(status_.exit_code());
    event.set_reason(status_.reason());
  }
  return event;
}

void Job::note(pb::JobEvent::Kind kind, const pb::Task& task) {
  const pb::Attempt& last = *task.attempts().rbegin();
  pb::JobEvent& event = note(kind);
  *event.mutable_container() = last.assignment().container();
  event.set_node(last.node());
  event.set_state(task.state());
  if (last.result().has_exit_code()) event.set_exit_code(last.result().exit_code());
  if (last.has_result()) event.set_reason(task.reason());
}

void Job::note(pb::JobEvent::Kind kind, const pb::Slot& executor) {
  pb::JobEvent& event = note(kind);
  *event.mutable_container() = executor.assignment().container();
  event.set_node(executor.node());
  event.clear_state();
}

}  // namespace berth::core
