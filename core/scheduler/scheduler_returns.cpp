// A node has come back with attempts that were given up. Each counts again if nothing has taken its
// place. Until that is decided, none is killed and no result is acknowledged.

#include <algorithm>
#include <csignal>

#include "core/scheduler/jobs/reinstatement.hpp"
#include "core/scheduler/scheduler.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

void strike_off(pb::NodeRecord& node, ContainerId id) {
  auto& refs = *node.mutable_given_up();
  const auto is_it = [&](const pb::ContainerRef& ref) { return id_of(ref) == id; };
  refs.erase(std::ranges::remove_if(refs, is_it).begin(), refs.end());
}

/// Whether a container still has each share that it was assigned and has not released. One that
/// its node has ever left out of a report may have gone to another job since.
bool has_its_devices(const pb::ContainerReport& report, const pb::Assignment& assigned,
                     const Capacity& node) {
  const auto share_of = [](const pb::Assignment& holder, const std::string& device) {
    const auto found = std::ranges::find(holder.devices(), device, &pb::DeviceShare::id);
    return found == holder.devices().end() ? 0 : found->share();
  };
  return std::ranges::all_of(assigned.devices(), [&](const pb::DeviceShare& own) {
    if (std::ranges::count(report.released(), own.id()) > 0) return true;
    std::int64_t total = own.share();
    for (const pb::Assignment* tenant : node.tenants())
      total += id_of(*tenant) == id_of(assigned) ? 0 : share_of(*tenant, own.id());
    // A node that has lost all record of a container names no device, and withholds every one.
    return total <= kWhole && (report.assignment().devices().empty() ||
                               share_of(report.assignment(), own.id()) >= own.share());
  });
}

Job job_from(const Remembered& stored) {
  Job job(stored.job.record, stored.job.status);
  job.set_files(stored.files);
  return job;
}

/// The reverse of what `retire` writes.
void take_from_history(const pb::JobStatus& status, const HistoryPlace& place, Writes& writes) {
  *erase(writes).mutable_job_status() = status;
  erase(writes).mutable_job_outcome()->set_job(status.id());
  erase(writes).mutable_history_entry()->set_position(place.position);
}

}  // namespace

/// A task that waits for a retry is decided on at once, before that can be placed.
void Scheduler::weigh_returns(JobId id) {
  if (const auto job = jobs_.find(id); job != jobs_.end()) {
    // A gang may still be whole while a member has not heard that it is to stop. That is settled
    // when the member's node comes back or is given up.
    const auto is_unheard = [&](const pb::Attempt* attempt) {
      return attempt->has_eviction() && !nodes_.at(attempt->node()).link &&
             job->second.gang_of(attempt->assignment().container().group());
    };
    if (!job->second.status().has_stop() &&
        std::ranges::any_of(job->second.open_attempts(), is_unheard))
      return;
    std::vector<ContainerId> at_hand = given_up_.reported(id);
    std::erase_if(at_hand, [&](ContainerId one) {
      return !Reinstatement::is_at_hand(job->second.state(), one);
    });
    decide_returns(id, at_hand, {});
  }
  if (auto rest = given_up_.reported(id);
      (!rest.empty() || given_up_.has_cancels(id)) && given_up_.begin_recall(id))
    step_.actions.emplace_back(Query{.recall = Recall{id, std::move(rest)}});
}

void Scheduler::take(Recalled recalled) {
  const JobId id = recalled.asked.job;
  bool holds = given_up_.end_recall(id);
  if (!recalled.found) {
    ask_again_later(id, recalled.found.error().message);
    for (const Query& query : given_up_.take_cancels(id))
      reply(query, failure(pb::Failure::INTERNAL, recalled.found.error().message));
    return;
  }
  Remembered stored = std::move(*recalled.found).value_or(Remembered());
  if (const auto job = jobs_.find(id); job != jobs_.end()) {
    holds = holds && stored.job.status.groups_size() == job->second.status().groups_size() &&
            !Reinstatement::is_outdated(job->second.state(), stored);
    for (Query& query : given_up_.take_cancels(id)) {
      cancel(std::move(query));
      holds = false;
    }
  } else if (holds) {
    cancel_ended(id, stored);
  }
  if (holds) {
    std::vector<ContainerId> asked = given_up_.reported(id);
    std::erase_if(asked, [&](ContainerId one) {
      return !std::ranges::binary_search(recalled.asked.attempts, one);
    });
    decide_returns(id, asked, stored);
  }
  weigh_returns(id);
}

/// Answers the cancels that waited for the store. The job's end stands, and the stop in its status
/// rules out any return.
void Scheduler::cancel_ended(JobId id, Remembered& stored) {
  pb::JobStatus& status = stored.job.status;
  for (Query& query : given_up_.take_cancels(id)) {
    if (stored.place && cluster_.finished_jobs() < stored.place->forgotten_at &&
        status.state() != pb::SUCCEEDED && !status.has_stop() &&
        may_control(query.caller, stored.job.record.user())) {
      status.mutable_stop()->set_signal(SIGKILL);
      *put(step_.writes).mutable_job_status() = status;
      log(fmt::format("job {} is cancelled after its end, and will not count again", number(id)));
      for (const ContainerId one : given_up_.of(id)) {
        if (!given_up_.at(one).report) stop_awaiting(nodes_.at(given_up_.at(one).node), one);
      }
    }
    stop_strays(id, query.caller);
    ask_store(std::move(query), id);
  }
}

void Scheduler::decide_returns(JobId id, const std::vector<ContainerId>& attempts,
                               const Remembered& stored) {
  const Reinstatement::Terms terms{
      [this](const pb::Attempt& attempt) { return may_exist(attempt); },
      std::max(lost_after_ - kSilenceLimit, Duration(0))};
  if (const auto live = jobs_.find(id); live != jobs_.end()) {
    reinstate(live->second, Reinstatement(live->second.state(), stored, terms, attempts));
  } else if (stored.place && cluster_.finished_jobs() < stored.place->forgotten_at) {
    Job ended = job_from(stored);
    if (const Reinstatement chosen(ended.state(), stored, terms, attempts); !chosen.is_empty()) {
      take_from_history(ended.status(), *stored.place, step_.writes);
      reinstate(add_job(std::move(ended)), chosen);
    }
  }
  for (const ContainerId one : given_up_.reported(id)) {
    if (std::ranges::binary_search(attempts, one)) conclude(one);
  }
}

bool Scheduler::may_exist(const pb::Attempt& attempt) const {
  const ContainerId id = id_of(attempt.assignment());
  if (!given_up_.has(id, attempt.node())) return false;
  const auto& report = given_up_.at(id).report;
  const Capacity& node = nodes_.at(attempt.node()).capacity;
  if (!report) return node.has_free(attempt.assignment());
  if (!report->has_result() && !has_its_devices(*report, attempt.assignment(), node)) return false;
  // Any other stop is the kill that followed an earlier decision against it.
  return report->result().outcome() != pb::ContainerResult::STOPPED || attempt.has_eviction();
}

void Scheduler::reinstate(Job& job, const Reinstatement& chosen) {
  if (chosen.is_empty()) return;
  const std::vector<pb::Attempt> attempts = job.reinstate(chosen, now_, step_.writes);
  for (const pb::Attempt& attempt : attempts) {
    const ContainerId id = id_of(attempt.assignment());
    Node& node = nodes_.at(attempt.node());
    log(fmt::format("container {} on {} was given up, and counts again", to_string(id),
                    attempt.node()));
    // It is charged from its start again, as it would be after a restart.
    ledger_.refund(job.account(), attempt.assignment(), attempt.assigned_at(),
                   attempt.result().ended_at(), shares_);
    charge(job, *job.open_attempt(id));
    node.capacity.release(id);
    node.capacity.hold(attempt.assignment());
    offer(node);
    // A node that is still silent has `lost_after` once more.
    if (!node.link && !offline_.contains({node.filed_at, attempt.node()})) {
      node.last_heard = now_.uptime;
      file_in(offline_, node);
    }
    // The store that the restore replaced may have run the job's later stages already.
    if (given_up_.at(id).predates_restore && job.has_unplaced_task()) job.quarantine();
  }
  note_leaving(job);
  touch(job);
  for (const pb::Attempt& attempt : attempts) conclude(id_of(attempt.assignment()));
}

/// Deals with what the node has said of the attempt, now that it is open again or never will be.
void Scheduler::conclude(ContainerId id) {
  const std::optional<pb::ContainerReport> report = given_up_.at(id).report;
  Node& node = nodes_.at(given_up_.at(id).node);
  stop_awaiting(node, id);
  strike_off(node.record, id);
  if (report) {
    handle_report(node, *report);
    if (!report->has_result() && !resume(node, *report)) fence(node, id);
  }
  *put(step_.writes).mutable_node() = node.record;
}

void Scheduler::stop_awaiting(const Node& node, ContainerId id) {
  if (given_up_.remove(id, node.record.name()) && given_up_.node_of(id.job) == nullptr)
    ask_outcome(id.job);
}

}  // namespace berth::core
