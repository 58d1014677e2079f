#include "core/scheduler/lifecycle/attempts.hpp"

#include <algorithm>
#include <csignal>
#include <limits>

namespace berth::core {

std::vector<HolderId> Attempts::start(Job& job, Plan plan) {
  endpoints_.add_addresses(job, plan);
  job.add_peers(plan);
  std::vector<HolderId> started;
  for (pb::Slot& slot : plan) {
    if (const auto set = claimant_of(slot).executors()) {
      const pb::Executor& executor = job.add_executor(
          *set, std::move(slot), cluster_.record().incarnation(), txn_.now(), txn_.writes());
      allocator_.allocate(job, executor);
      started.emplace_back(id_of(executor));
    } else {
      const pb::Attempt& attempt = job.begin_attempt(std::move(slot), txn_.now(), txn_.writes());
      allocator_.allocate(job, attempt);
      started.emplace_back(id_of(attempt.assignment()));
    }
  }
  // Only now does each member of a gang know where the others are.
  for (const HolderId id : started) {
    if (const auto container = id.container()) sessions_.launch(job, *job.open_attempt(*container));
  }
  return started;
}

void Attempts::take_report(const std::string& node, const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  const pb::Attempt* attempt = jobs_.open_attempt_on(node, id);
  const bool is_undecided = attempt == nullptr && given_up_.keep_report(node, report);
  if (attempt != nullptr) take_progress(*attempt, report);

  if (!report.has_result()) {
    if (report.released().empty() && nodes_.at(node).capacity.containers().contains(id)) return;
    if (attempt != nullptr) {
      allocator_.resize(*jobs_.open_attempt_on(node, id));
      allocator_.settle_peers(jobs_.at(id.job));
    } else {
      allocator_.count_reported(node, report.assignment());
    }
    return;
  }
  if (attempt != nullptr) {
    end(id, report.result());
  } else {
    allocator_.uncount_reported(node, id);
  }
  if (is_undecided) return;
  pb::Envelope stored;
  *stored.mutable_result_stored() = to_ref(id);
  sessions_.send(node, std::move(stored));
}

void Attempts::take_progress(const pb::Attempt& attempt, const pb::ContainerReport& report) {
  const Job& known = jobs_.at(id_of(attempt.assignment()).job);
  if (report.has_process() && !attempt.has_process()) {
    statistics_.note_start(txn_.now().wall_ms - attempt.assigned_at());
    if (known.status().started_at() == 0)
      statistics_.note_first_start(txn_.now().wall_ms - known.record().submitted_at());
  }
  bool has_new_images = false;
  editor_.annotate(known.id(), [&](Job& job) {
    const bool changed = job.update_attempt(report, txn_.writes());
    has_new_images = job.note_images(report, txn_.writes());
    return changed;
  });
  // An attempt that runs another image than its job's may have been evicted.
  if (has_new_images) editor_.edit(known.id(), [](Job&) {});
}

bool Attempts::catch_up(const std::string& node, const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  const pb::Attempt* attempt = jobs_.open_attempt_on(node, id);
  if (attempt == nullptr) return false;
  const Job& job = jobs_.at(id.job);
  if (!job.stop_orders(*attempt).empty()) {
    sessions_.stop(job, *attempt);
  } else if (report.awaiting_launch() && nodes_.at(node).online) {
    sessions_.launch(job, *attempt);
  }
  return true;
}

void Attempts::end(ContainerId id, pb::ContainerResult result) {
  const std::string node = node_of(id);
  const std::int64_t now = txn_.now().wall_ms;
  editor_.edit(id.job, [&](Job& job) {
    allocator_.free(node, id, result.ended_at() == 0 ? now : std::min(now, result.ended_at()));
    sessions_.note_ended(node, id);
    job.end_attempt(id, std::move(result), txn_.now(), txn_.writes());
  });
}

void Attempts::end_unstarted(ContainerId id, pb::ContainerResult::Outcome outcome,
                             const EndReason& reason) {
  pb::ContainerResult result;
  result.set_outcome(outcome);
  set_end(result, reason);
  result.set_output_bytes(0);
  end(id, std::move(result));
}

void Attempts::fail_oversized(ContainerId id) {
  if (const Job* job = jobs_.find(id.job); job == nullptr || job->open_attempt(id) == nullptr)
    return;
  end_unstarted(id, pb::ContainerResult::START_FAILED, ending::too_large_to_send());
}

void Attempts::give_up(ContainerId id, const EndReason& reason, bool may_return) {
  const std::string node = node_of(id);
  nodes_.add_given_up(node, id);
  if (jobs_.at(id.job).is_quarantined() && cluster_.is_unconfirmed(nodes_.at(node).record)) {
    doubt(id, ending::maybe_after_backup(reason));
    allocator_.uncount_reported(node, id);
    return;
  }
  if (may_return) given_up_.add(id, node);
  pb::ContainerResult result;
  result.set_given_up(may_return);
  result.set_outcome(pb::ContainerResult::UNKNOWN);
  set_end(result, reason);
  end(id, std::move(result));
}

void Attempts::doubt(ContainerId id, const EndReason& reason) {
  allocator_.stop_charging(node_of(id), id);
  editor_.edit(id.job, [&](Job& job) { job.doubt_attempt(id, reason, txn_.now(), txn_.writes()); });
}

void Attempts::fence(const std::string& node, ContainerId id) {
  nodes_.add_given_up(node, id);
  pb::StopOrder order;
  // This serial is above any that the container's job has used.
  order.set_serial(std::numeric_limits<std::uint32_t>::max());
  order.set_signal(SIGKILL);
  order.set_grace_ms(0);
  sessions_.stop(node, id, order);
}

}  // namespace berth::core
