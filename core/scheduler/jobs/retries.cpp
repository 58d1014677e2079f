#include "core/scheduler/jobs/retries.hpp"

#include <algorithm>

namespace berth::core {
namespace {

/// A node refuses a launch when its view is newer than the scheduler's, which soon passes. This
/// bound only keeps a fault from placing one task for ever.
constexpr int kMaxRefusals = 20;

bool was_refused(const pb::Attempt& attempt) {
  return attempt.result().outcome() == pb::ContainerResult::REFUSED;
}

/// A node that is at fault takes no work until it is well, which bounds its refusals already.
bool was_refused_without_fault(const pb::Attempt& attempt) {
  return was_refused(attempt) && !attempt.result().node_at_fault();
}

bool uses_a_retry(const pb::Attempt& attempt) {
  return !was_refused(attempt) && !attempt.has_eviction();
}

}  // namespace

bool has_spent_input(const pb::JobStatus& status, const pb::Attempt& attempt) {
  // An attempt that never started has read nothing, and the sender turns to the next one.
  return status.input_spent() && (attempt.has_process() || !was_refused(attempt));
}

bool deserves_retry(const JobState& job, const pb::Task& task) {
  const pb::Attempt& last = last_attempt_of(task);
  if (job.status().has_stop() || job.description().record().outline_only() ||
      !job.progress(task.group()).abandoned().empty() || has_spent_input(job.status(), last))
    return false;
  if (last.has_eviction()) return true;
  if (was_refused(last))
    return std::ranges::count_if(task.attempts(), was_refused_without_fault) <= kMaxRefusals;
  if (const auto leader = gang_of(job.spec(), task.group()))
    return job.progress(*leader).restarts() < job.spec().retries();
  return std::cmp_less_equal(std::ranges::count_if(task.attempts(), uses_a_retry),
                             job.spec().retries());
}

void retry(JobState& job, const pb::Task& task, const std::string& cause, Writes& writes) {
  job.await_retry(id_of(task),
                  fmt::format("waiting for attempt {}, after: {}", task.attempts_size() + 1, cause),
                  writes);
}

}  // namespace berth::core
