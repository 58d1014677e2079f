#include <algorithm>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {

/// Only the store knows how a finished job ended.
void Scheduler::await_dependencies(const Job& job) {
  for (const std::uint64_t awaited : job.status().waits_for()) {
    const auto [entry, is_new] = dependents_.try_emplace(JobId{awaited});
    entry->second.insert(job.id());
    if (is_new && !jobs_.contains(JobId{awaited}))
      step_.actions.emplace_back(Query{.outcome_of = JobId{awaited}});
  }
}

SchedulerStep Scheduler::on_job_ended(const JobEnded& ended, Now now) {
  now_ = now;
  // After a restore, a node may have brought the job back meanwhile.
  if (disk_ == Disk::unwritable || jobs_.contains(ended.job)) return {};
  tell_dependents(ended.job, ended.state);
  return finish_event();
}

void Scheduler::tell_dependents(JobId id, std::optional<pb::State> state) {
  const auto entry = dependents_.extract(id);
  if (!entry) return;
  std::string outcome = "is no longer in the history";
  if (state) outcome = (state == pb::FAILED ? "" : "was ") + state_name(*state);
  for (const JobId dependent : entry.mapped()) {
    const auto found = jobs_.find(dependent);
    if (found == jobs_.end() || found->second.status().has_stop() ||
        is_finished(found->second.status().state()))
      continue;
    Job& job = found->second;
    job.stop_waiting_for(id);
    // After a restore it may be running, which shows that the other one had succeeded.
    if (state != pb::SUCCEEDED && std::ranges::count(job.spec().after_ok(), number(id)) > 0 &&
        job.open_attempts().empty()) {
      job.cancel(
          pb::Cancel::TERMINATE,
          fmt::format("cancelled, because it comes after job {}, which {}", number(id), outcome),
          now_, step_.writes);
    }
    touch(job);
  }
}

}  // namespace berth::core
