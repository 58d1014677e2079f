#include "core/scheduler/lifecycle/late_results.hpp"

#include <algorithm>
#include <csignal>

#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

std::int64_t share_of(const pb::Assignment& holder, const std::string& device) {
  const auto found = std::ranges::find(holder.devices(), device, &pb::DeviceShare::id);
  return found == holder.devices().end() ? 0 : found->share();
}

/// Whether the other holders on the node leave `holder` its share.
bool is_left_to(const pb::Assignment& holder, const pb::DeviceShare& own, const Capacity& node) {
  std::int64_t total = own.share();
  for (const pb::Assignment* other : node.occupants())
    total += holder_id_of(*other) == id_of(holder) ? 0 : share_of(*other, own.id());
  return total <= kWhole;
}

/// Whether no other job has got a device that the container may open as a peer's.
bool peers_have_their_devices(const pb::Assignment& assigned, const Capacity& node) {
  return std::ranges::all_of(assigned.peers(), [&](const pb::Assignment& peer) {
    return std::ranges::all_of(
        peer.devices(), [&](const pb::DeviceShare& own) { return is_left_to(peer, own, node); });
  });
}

/// Whether a container still has each share that it was assigned and has not released. One that
/// its node has ever left out of a report may have gone to another job since.
bool has_its_devices(const pb::ContainerReport& report, const pb::Assignment& assigned,
                     const Capacity& node) {
  return std::ranges::all_of(assigned.devices(), [&](const pb::DeviceShare& own) {
    if (std::ranges::count(report.released(), own.id()) > 0) return true;
    // A node that has lost all record of a container names no device, and withholds every one.
    return is_left_to(assigned, own, node) &&
           (report.assignment().devices().empty() ||
            share_of(report.assignment(), own.id()) >= own.share());
  });
}

/// A device counts even if it is unhealthy or drained, since neither stops what runs on it.
bool nobody_has_taken(const pb::Assignment& assigned, const Capacity& node) {
  Room room = node.emptied(true);
  for (const pb::Assignment* other : node.occupants()) room.take(*other);
  return room.has_free(assigned);
}

Job job_from(const StoredAttempts& stored) {
  Job job(stored.job.record, stored.job.status);
  job.set_files(stored.files);
  return job;
}

/// The reverse of what `JobEditor::retire` writes.
void take_from_history(const pb::JobStatus& status, const HistoryPlace& place, Writes& writes) {
  *erase(writes).mutable_job_status() = status;
  erase(writes).mutable_job_outcome()->set_job(status.id());
  erase(writes).mutable_history_entry()->set_position(place.position);
}

}  // namespace

void LateResults::review(JobId id) {
  if (const Job* job = jobs_.find(id)) {
    if (awaits_offline_gang_member(*job)) return;
    std::vector<ContainerId> at_hand = given_up_.reported(id);
    std::erase_if(at_hand,
                  [&](ContainerId one) { return !Reinstatement::is_at_hand(job->state(), one); });
    decide(id, at_hand, {});
  }
  if (auto rest = given_up_.reported(id);
      (!rest.empty() || given_up_.has_cancels(id)) && given_up_.begin_question(id))
    txn_.emit(Question(AskAttempts{id, std::move(rest)}));
}

/// A gang may still be whole while a member has not heard that it is to stop. That is settled when
/// the member's node comes back or is given up.
bool LateResults::awaits_offline_gang_member(const Job& job) const {
  const auto has_not_heard = [&](const pb::Attempt* attempt) {
    return attempt->has_eviction() && !nodes_.at(attempt->node()).online &&
           job.gang_of(attempt->assignment().container().group());
  };
  return !job.status().has_stop() && std::ranges::any_of(job.open_attempts(), has_not_heard);
}

void LateResults::on_tick() {
  for (const JobId id : retries_.take_due()) review(id);
}

void LateResults::take(AttemptsFound reply) {
  const JobId id = reply.asked.job;
  bool is_current = given_up_.end_question(id);
  if (!reply.found) {
    retries_.note_failed_read(id, reply.found.error());
    for (const Query& query : given_up_.take_cancels(id)) txn_.refuse(query, reply.found.error());
    return;
  }
  StoredAttempts stored = std::move(*reply.found).value_or(StoredAttempts());
  if (const Job* job = jobs_.find(id)) {
    is_current = is_current && stored.job.status.groups_size() == job->status().groups_size() &&
                 !Reinstatement::is_outdated(job->state(), stored);
    for (Query& query : given_up_.take_cancels(id)) {
      cancellation_.cancel(std::move(query));
      is_current = false;
    }
  } else if (is_current) {
    cancel_ended(id, stored);
  }
  if (is_current) {
    std::vector<ContainerId> asked = given_up_.reported(id);
    std::erase_if(asked, [&](ContainerId one) {
      return !std::ranges::binary_search(reply.asked.attempts, one);
    });
    decide(id, asked, stored);
  }
  review(id);
}

bool LateResults::is_in_history(const StoredAttempts& stored) const {
  return stored.place && cluster_.record().finished_jobs() < stored.place->forgotten_at;
}

/// Answers the cancels that waited for the store. The job's end stands, and the stop in its status
/// rules out any return.
void LateResults::cancel_ended(JobId id, StoredAttempts& stored) {
  pb::JobStatus& status = stored.job.status;
  for (Query& query : given_up_.take_cancels(id)) {
    if (is_in_history(stored) && status.state() != pb::SUCCEEDED && !status.has_stop() &&
        may_control(query.caller, stored.job.record.user())) {
      status.mutable_stop()->set_signal(SIGKILL);
      *put(txn_.writes()).mutable_job_status() = status;
      txn_.log(
          fmt::format("job {} is cancelled after its end, and will not count again", number(id)));
      for (const ContainerId one : given_up_.of(id)) {
        if (const auto entry = given_up_.at(one); !entry.report)
          dependencies_.stop_awaiting(entry.node, one);
      }
    }
    cancellation_.cancel_strays(std::move(query));
  }
}

void LateResults::decide(JobId id, const std::vector<ContainerId>& attempts,
                         const StoredAttempts& stored) {
  const Reinstatement::Terms terms{
      [this](const pb::Attempt& attempt) { return may_exist(attempt); },
      std::max(cluster_.settings().lost_after - kSilenceLimit, Duration(0))};
  if (const Job* live = jobs_.find(id)) {
    reinstate(id, Reinstatement(live->state(), stored, terms, attempts));
  } else if (stored.place && is_in_history(stored)) {
    Job ended = job_from(stored);
    if (const Reinstatement chosen(ended.state(), stored, terms, attempts); !chosen.is_empty()) {
      take_from_history(ended.status(), *stored.place, txn_.writes());
      editor_.add(std::move(ended));
      reinstate(id, chosen);
    }
  }
  for (const ContainerId one : given_up_.reported(id)) {
    if (std::ranges::binary_search(attempts, one)) conclude(one);
  }
}

bool LateResults::may_exist(const pb::Attempt& attempt) const {
  const ContainerId id = id_of(attempt.assignment());
  if (!given_up_.has(id, attempt.node())) return false;
  const auto& report = given_up_.at(id).report;
  const Capacity& node = nodes_.at(attempt.node()).capacity;
  if ((!report || !report->has_result()) && !peers_have_their_devices(attempt.assignment(), node))
    return false;
  if (!report) return nobody_has_taken(attempt.assignment(), node);
  if (!report->has_result() && !has_its_devices(*report, attempt.assignment(), node)) return false;
  // Any other stop is the kill that followed an earlier decision against it.
  return report->result().outcome() != pb::ContainerResult::STOPPED || attempt.has_eviction();
}

void LateResults::reinstate(JobId id, const Reinstatement& chosen) {
  if (chosen.is_empty()) return;
  std::vector<pb::Attempt> attempts;
  editor_.edit(id, [&](Job& job) {
    attempts = job.reinstate(chosen, txn_.now(), txn_.writes());
    for (const pb::Attempt& attempt : attempts) {
      const ContainerId container = id_of(attempt.assignment());
      txn_.log(fmt::format("container {} on {} was given up, and counts again",
                           to_string(container), attempt.node()),
               Remedy::counted_again);
      allocator_.allocate_again(job, attempt);
      sessions_.await_again(attempt.node());
      // The store that the restore replaced may have run the job's later stages already.
      if (given_up_.at(container).predates_restore && job.has_unplaced_task()) job.quarantine();
    }
  });
  for (const pb::Attempt& attempt : attempts) conclude(id_of(attempt.assignment()));
}

/// Deals with what the node has said of the attempt, now that it is open again or never will be.
void LateResults::conclude(ContainerId id) {
  const auto [node, predates_restore, report] = given_up_.at(id);
  dependencies_.stop_awaiting(node, id);
  nodes_.remove_given_up(node, id);
  if (!report) return;
  attempts_.take_report(node, *report);
  if (!report->has_result() && !attempts_.catch_up(node, *report)) attempts_.fence(node, id);
}

}  // namespace berth::core
