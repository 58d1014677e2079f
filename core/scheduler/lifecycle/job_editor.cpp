#include "core/scheduler/lifecycle/job_editor.hpp"

namespace berth::core {

void JobEditor::add(Job job) {
  job.set_priority(shares_.priority_of(job.spec(), job.record().by_admin()));
  for (const auto& group : job.spec().groups()) {
    if (group.executors() == 0) policy_.observe(group.resources(), group.count());
  }
  for (const auto& executors : job.spec().executors())
    policy_.observe(executors.resources(), executors.count());
  if (job.status().state() == pb::RUNNING) statistics_.note_state(job.id(), pb::RUNNING);
  jobs_.add(std::move(job), txn_.now().uptime);
}

void JobEditor::follow(Job& job, bool was_stopping) {
  Agenda& agenda = txn_.agenda();
  agenda.unwritten_jobs.insert(job.id());
  if (!was_stopping && job.status().stop().has_grace_ms()) {
    for (const auto* attempt : job.open_attempts())
      allocator_.note_leaving(id_of(attempt->assignment()));
    for (const auto& [id, executor] : job.executors()) allocator_.note_leaving(id);
  }
  for (const ContainerId id : job.take_evicted()) {
    allocator_.note_leaving(id);
    if (const auto* attempt = job.open_attempt(id)) sessions_.stop(job, *attempt);
  }
  allocator_.settle_peers(job);
  backlog_.update(job);
  jobs_.reindex(job, txn_.now().uptime);
  if (!job.spec().executors().empty()) agenda.executors.try_emplace(job.id());
  if (is_finished(job.status().state())) agenda.finished.insert(job.id());
}

void JobEditor::review_priorities() {
  for (const JobId id : jobs_.urgent()) {
    const Job& job = jobs_.at(id);
    const Priority priority = shares_.priority_of(job.spec(), job.record().by_admin());
    if (priority == job.priority()) continue;
    jobs_.set_priority(id, priority);
    backlog_.update(job);
  }
}

pb::JobStatus JobEditor::retire(JobId id) {
  Job& job = jobs_.edit(id);
  job.note(pb::JobEvent::ENDED);
  write(job);
  pb::JobStatus status = job.status();
  pb::ClusterRecord& cluster = cluster_.edit_record();
  cluster.set_finished_jobs(cluster.finished_jobs() + 1);
  auto& entry = *put(txn_.writes()).mutable_history_entry();
  entry.set_position(cluster.finished_jobs());
  entry.set_job(number(id));
  entry.set_user(job.account().user);
  entry.set_bytes(job.bytes());
  auto& outcome = *put(txn_.writes()).mutable_job_outcome();
  outcome.set_job(number(id));
  outcome.set_state(status.state());
  txn_.log(fmt::format("job {} {}", number(id), state_name(status.state())));
  jobs_.remove(id);
  return status;
}

std::set<JobId> JobEditor::write_changes() {
  std::set<JobId> changed = std::exchange(txn_.agenda().unwritten_jobs, {});
  for (const JobId id : changed) {
    if (jobs_.contains(id)) write(jobs_.edit(id));
  }
  return changed;
}

void JobEditor::write(Job& job) {
  job.write_status(txn_.now(), txn_.writes());
  statistics_.note_state(job.id(), job.status().state());
}

}  // namespace berth::core
