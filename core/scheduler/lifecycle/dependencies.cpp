#include "core/scheduler/lifecycle/dependencies.hpp"

#include <algorithm>

namespace berth::core {
namespace {

/// For so long after a job was lost with a silent node, those that need its success wait for that
/// node. Cancelling them could not be taken back, since their owners may have submitted them anew.
constexpr Duration kPatienceForLost = std::chrono::hours(24);

}  // namespace

void Dependencies::await_those_of(const Job& job) {
  for (const std::uint64_t awaited : job.status().waits_for()) {
    const auto [entry, is_new] = dependents_.try_emplace(JobId{awaited});
    entry->second.insert(job.id());
    if (is_new || retries_.contains(JobId{awaited})) ask_outcome(JobId{awaited});
  }
}

/// Only the store knows how a finished job ended.
void Dependencies::ask_outcome(JobId id) {
  if (dependents_.contains(id) && !jobs_.contains(id)) txn_.emit(Question(AskOutcome{id}));
}

void Dependencies::on_tick() {
  for (const JobId id : retries_.take_due()) ask_outcome(id);
}

void Dependencies::stop_awaiting(const std::string& node, ContainerId id) {
  if (given_up_.remove(id, node) && given_up_.node_of(id.job) == nullptr) ask_outcome(id.job);
}

void Dependencies::take(const JobEnded& ended) {
  // A node may have brought the job back meanwhile, and its next end is then told from memory.
  if (jobs_.contains(ended.job)) return;
  if (!ended.status) {
    retries_.note_failed_read(ended.job, ended.status.error());
  } else if (const auto& status = *ended.status; !status || is_finished(status->state())) {
    tell_dependents(ended.job, status);
  }
}

void Dependencies::tell_dependents(JobId id, const std::optional<pb::JobStatus>& status) {
  const auto entry = dependents_.extract(id);
  if (!entry) return;
  const auto state = status ? std::optional(status->state()) : std::nullopt;
  const bool succeeded = state == pb::SUCCEEDED;
  Duration patience(0);
  if (status && status->state() == pb::LOST && given_up_.node_of(id) != nullptr)
    patience = kPatienceForLost - Duration(txn_.now().wall_ms - status->ended_at());
  for (const JobId dependent : entry.mapped()) {
    const Job* waiting = jobs_.find(dependent);
    if (waiting == nullptr || waiting->status().has_stop() ||
        is_finished(waiting->status().state()))
      continue;
    // After a restore it may be running, which shows that the other one had succeeded.
    const bool is_failed = !succeeded &&
                           std::ranges::count(waiting->spec().after_ok(), number(id)) > 0 &&
                           waiting->open_attempts().empty();
    if (is_failed && patience > Duration(0)) {
      dependents_[id].insert(dependent);
      retries_.ask_in(id, patience);
      continue;
    }
    editor_.edit(dependent, [&](Job& job) {
      job.stop_waiting_for(id);
      if (is_failed)
        job.cancel(pb::Cancel::TERMINATE, ending::after_job(id, state), txn_.now(), txn_.writes());
    });
  }
}

}  // namespace berth::core
