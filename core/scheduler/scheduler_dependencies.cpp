#include <algorithm>

#include "core/scheduler/scheduler.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// For so long after a job was lost with a silent node, those that need its success wait for that
/// node. Cancelling them could not be taken back, since their owners may have submitted them anew.
constexpr Duration kPatienceForLost = std::chrono::hours(24);
constexpr Duration kPauseAfterFailedRead = std::chrono::seconds(10);

std::string describe_end(const std::optional<pb::JobStatus>& status) {
  if (!status) return "has no known outcome";
  return (status->state() == pb::FAILED ? "" : "was ") + state_name(status->state());
}

}  // namespace

/// Whether it is a new Submit that the store has to vouch for first.
bool Scheduler::awaits_finished_job(const Query& query) const {
  const pb::Submit& request = query.request.submit();
  const auto ids = dependencies_of(request.spec());
  const auto is_unfinished = [&](std::uint64_t id) { return jobs_.contains(JobId{id}); };
  if (query.dependencies_known || std::ranges::all_of(ids, is_unfinished)) return false;
  const auto key = request_key_of(query.caller, request.request_key());
  // An id that was never issued is refused without the store.
  return key && !request_keys_.contains(*key) && *ids.begin() != 0 &&
         *ids.rbegin() <= cluster_.last_job_id();
}

void Scheduler::await_dependencies(const Job& job) {
  for (const std::uint64_t awaited : job.status().waits_for()) {
    const auto [entry, is_new] = dependents_.try_emplace(JobId{awaited});
    entry->second.insert(job.id());
    if (is_new || to_ask_again_.contains(JobId{awaited})) ask_outcome(JobId{awaited});
  }
}

/// Only the store knows how a finished job ended.
void Scheduler::ask_outcome(JobId id) {
  if (dependents_.contains(id) && !jobs_.contains(id))
    step_.actions.emplace_back(Query{.outcome_of = id});
}

/// A failed read decides nothing.
void Scheduler::ask_again_later(JobId id, const std::string& error) {
  log(fmt::format("cannot look up job {}, and will try again: {}", number(id), error), true);
  to_ask_again_[id] = now_.uptime + kPauseAfterFailedRead;
}

void Scheduler::ask_again() {
  for (auto next = to_ask_again_.begin(); next != to_ask_again_.end();) {
    const auto [id, due] = *next++;
    if (due > now_.uptime) continue;
    to_ask_again_.erase(id);
    ask_outcome(id);
    weigh_returns(id);
  }
}

void Scheduler::take(const JobEnded& ended) {
  // A node may have brought the job back meanwhile, and its next end is then told from memory.
  if (jobs_.contains(ended.job)) return;
  if (!ended.status) {
    ask_again_later(ended.job, ended.status.error().message);
  } else if (const auto& status = *ended.status; !status || is_finished(status->state())) {
    tell_dependents(ended.job, status);
  }
}

/// `status` is unset if the store knows nothing of the job.
void Scheduler::tell_dependents(JobId id, const std::optional<pb::JobStatus>& status) {
  const auto entry = dependents_.extract(id);
  if (!entry) return;
  const bool succeeded = status && status->state() == pb::SUCCEEDED;
  Duration patience(0);
  if (status && status->state() == pb::LOST && given_up_.node_of(id) != nullptr)
    patience = kPatienceForLost - Duration(now_.wall_ms - status->ended_at());
  for (const JobId dependent : entry.mapped()) {
    const auto found = jobs_.find(dependent);
    if (found == jobs_.end() || found->second.status().has_stop() ||
        is_finished(found->second.status().state()))
      continue;
    Job& job = found->second;
    // After a restore it may be running, which shows that the other one had succeeded.
    const bool is_failed = !succeeded &&
                           std::ranges::count(job.spec().after_ok(), number(id)) > 0 &&
                           job.open_attempts().empty();
    if (is_failed && patience > Duration(0)) {
      dependents_[id].insert(dependent);
      to_ask_again_.try_emplace(id, now_.uptime + patience);
      continue;
    }
    job.stop_waiting_for(id);
    if (is_failed) {
      job.cancel(pb::Cancel::TERMINATE,
                 fmt::format("cancelled, because it comes after job {}, which {}", number(id),
                             describe_end(status)),
                 now_, step_.writes);
    }
    touch(job);
  }
}

}  // namespace berth::core
