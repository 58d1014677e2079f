#include "core/scheduler/lifecycle/adoption.hpp"

#include <algorithm>

namespace berth::core {
namespace {

/// Far above what retries and refusals can add up to.
constexpr std::uint32_t kMaxAttempt = 1000;

using Ranges = google::protobuf::RepeatedPtrField<pb::RestoreRecord::Range>;

/// Returns whether `id` was in the ranges.
bool take_out(Ranges& ranges, std::uint64_t id) {
  const auto found = std::ranges::lower_bound(ranges, id, {}, &pb::RestoreRecord::Range::last);
  if (found == ranges.end() || found->first() > id) return false;
  const auto position = found - ranges.begin();
  pb::RestoreRecord::Range above = *found;
  above.set_first(id + 1);
  found->set_last(id - 1);
  const bool emptied = found->first() == id;
  if (above.first() <= above.last()) {
    *ranges.Add() = std::move(above);
    std::rotate(ranges.pointer_begin() + position + 1, ranges.pointer_end() - 1,
                ranges.pointer_end());
  }
  if (emptied) ranges.erase(ranges.begin() + position);
  return true;
}

}  // namespace

std::vector<std::string> unconfirmed_nodes(const ClusterState& cluster, const NodeTable& nodes,
                                           const NodeSessions& sessions) {
  std::vector<std::string> names = sessions.awaited();
  std::erase_if(names, [&](const std::string& name) {
    return !cluster.is_unconfirmed(nodes.at(name).record);
  });
  return names;
}

void Adoption::adopt_containers(const pb::NodeHello& hello) {
  const std::set<ContainerId> given_up = given_up_by(nodes_.at(hello.name()).record);
  for (const auto& report : hello.containers()) {
    if (!given_up.contains(id_of(report.assignment()))) adopt(hello.name(), report);
  }
}

/// Makes the job from the node's outline if the store does not know it. Null if that cannot be.
const Job* Adoption::job_for(const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  if (const Job* known = jobs_.find(id.job)) return known;
  // With its size guessed, the job would end at once, and shut out its tasks that still run.
  if (!report.has_outline() && report.has_result()) return nullptr;
  auto job = Job::from_outline(report);
  if (!job || !job->may_yet_begin(id) ||
      !take_out(*cluster_.edit_restore().mutable_unknown(), number(id.job)))
    return nullptr;
  *put(txn_.writes()).mutable_job() = job->record();
  editor_.add(std::move(*job));
  return &jobs_.at(id.job);
}

void Adoption::adopt(const std::string& node, const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  const bool is_open = jobs_.open_attempt_on(node, id) != nullptr;
  if (report.awaiting_launch()) {
    if (is_open && jobs_.at(id.job).is_quarantined())
      attempts_.doubt(id, ending::unstarted_at_backup());
    return;
  }
  if (is_open || report.result().outcome() == pb::ContainerResult::REFUSED ||
      number(id.job) > cluster_.restore().last_job_id() || id.attempt == 0 ||
      id.attempt > kMaxAttempt)
    return;
  const Job* job = job_for(report);
  const pb::Attempt* last = job != nullptr ? job->last_attempt(id.task) : nullptr;
  if (job == nullptr || job->status().has_stop() || !job->may_yet_begin(id)) {
    // Its job is cancelled, or its task has ended or runs elsewhere.
    if (last != nullptr ||
        std::ranges::count(cluster_.restore().accounted_for(), number(id.job)) > 0)
      nodes_.add_given_up(node, id);
    return;
  }
  if (last != nullptr && !last->has_result()) {
    const ContainerId former = id_of(last->assignment());
    const std::string former_node = last->node();
    attempts_.doubt(former, ending::replaced_after_backup());
    attempts_.fence(former_node, former);
  }
  editor_.edit(id.job, [&](Job& own) {
    own.adopt_attempt(node, report, txn_.now(), txn_.writes());
    allocator_.allocate(own, *own.open_attempt(id));
  });
  txn_.log(fmt::format("adopted container {} from {}", to_string(id), node),
           Remedy::adopted_after_restore);
}

void Adoption::end_quarantines(const pb::NodeHello& hello) {
  std::set<JobId> reported;
  for (const auto& report : hello.containers()) reported.insert(id_of(report.assignment()).job);
  const auto is_in_doubt = [&](const pb::Attempt* attempt) {
    return cluster_.is_unconfirmed(nodes_.at(attempt->node()).record);
  };
  for (const JobId id : reported) {
    const Job* job = jobs_.find(id);
    if (job != nullptr && job->is_quarantined() && !job->has_unplaced_task() &&
        std::ranges::none_of(job->open_attempts(), is_in_doubt))
      editor_.edit(id, [&](Job& own) { own.lift_quarantine(txn_.now(), txn_.writes()); });
  }
}

}  // namespace berth::core
