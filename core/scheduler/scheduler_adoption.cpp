// A restored store is behind its nodes. Each node's first report afterwards fills in what it can.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"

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

bool Scheduler::is_unconfirmed(const Node& node) const {
  return restore_.last_job_id() != 0 && node.record.incarnation() != cluster_.incarnation();
}

std::string Scheduler::unconfirmed_nodes() const {
  std::vector<std::string> names;
  for (const auto& [last_heard, name] : offline_) {
    if (is_unconfirmed(nodes_.at(name))) names.push_back(name);
  }
  if (names.size() <= 1) return names.empty() ? "" : names.front();
  return fmt::format("{} (and {} more)", names.front(), names.size() - 1);
}

Job* Scheduler::adopt_job(const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  if (const auto known = jobs_.find(id.job); known != jobs_.end()) return &known->second;
  // With its size guessed, the job would end at once, and shut out its tasks that still run.
  if (!report.has_outline() && report.has_result()) return nullptr;
  auto job = Job::from_outline(report);
  if (!job || !job->may_yet_begin(id) || !take_out(*restore_.mutable_unknown(), number(id.job)))
    return nullptr;
  *put(step_.writes).mutable_job() = job->record();
  return &add_job(std::move(*job));
}

void Scheduler::adopt(Node& node, const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  if (report.awaiting_launch()) {
    if (Job* job = job_with_open_attempt(node, id); job != nullptr && job->status().held())
      doubt_attempt(*job, id,
                    "it never started, but another attempt may have run after the backup");
    return;
  }
  if (report.result().outcome() == pb::ContainerResult::REFUSED ||
      number(id.job) > restore_.last_job_id() || id.attempt == 0 || id.attempt > kMaxAttempt)
    return;
  Job* job = adopt_job(report);
  if (job != nullptr && job_with_open_attempt(node, id) != nullptr) return;
  const pb::Attempt* last = job != nullptr ? job->last_attempt(id.task) : nullptr;
  const ContainerId last_id = last != nullptr ? id_of(last->assignment()) : ContainerId();
  if (job == nullptr || job->status().has_stop() || !job->may_yet_begin(id)) {
    // Its job is cancelled, or its task has ended or runs elsewhere.
    if (last != nullptr || std::ranges::count(restore_.accounted_for(), number(id.job)) > 0)
      *node.record.add_given_up() = to_ref(id);
    return;
  }
  if (last != nullptr && !last->has_result()) {
    Node& former = nodes_.at(last->node());
    doubt_attempt(*job, last_id,
                  "a later attempt took its place while the scheduler's store was behind");
    fence(former, last_id);
    *put(step_.writes).mutable_node() = former.record;
  }
  job->adopt_attempt(node.record.name(), report, now_, step_.writes);
  charge(*job, *job->open_attempt(id));
  touch(*job);
  log(fmt::format("adopted container {} from {}", to_string(id), node.record.name()));
}

/// A job is past doubt once nodes have vouched for every one of its unfinished tasks.
void Scheduler::lift_needless_holds(const pb::NodeHello& hello) {
  std::set<JobId> reported;
  for (const auto& report : hello.containers()) reported.insert(id_of(report.assignment()).job);
  const auto is_in_doubt = [&](const pb::Attempt* attempt) {
    return is_unconfirmed(nodes_.at(attempt->node()));
  };
  for (const JobId id : reported) {
    const auto found = jobs_.find(id);
    if (found == jobs_.end()) continue;
    Job& job = found->second;
    if (job.status().held() && !job.has_unplaced_task() &&
        std::ranges::none_of(job.open_attempts(), is_in_doubt)) {
      job.lift_quarantine(now_, step_.writes);
      touch(job);
    }
  }
}

}  // namespace berth::core
