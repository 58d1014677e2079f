#include "core/repair/restore.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "core/scheduler/jobs/end_reason.hpp"
#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// The records that are left of one job. Any of them may be missing, or an out-of-date version.
struct Remains {
  std::optional<pb::JobRecord> record;
  std::optional<pb::JobStatus> status;
  std::optional<pb::JobFiles> files;
  std::map<TaskId, pb::Task> tasks;
  std::vector<pb::QueuedTask> queued;
  std::vector<pb::JobEvents> events;
  bool in_history = false;
  std::optional<pb::State> outcome;
};

/// The given records, sorted by kind.
struct Contents {
  pb::ClusterRecord cluster;
  pb::RestoreRecord earlier_restore;
  std::map<std::string, pb::NodeRecord> nodes;
  std::map<std::uint64_t, Remains> jobs;
  std::vector<pb::RequestKey> request_keys;
  std::vector<pb::Usage> usage;
  std::map<std::uint64_t, pb::State> outcomes;  // It covers far more jobs than `jobs` does.
  WithoutStatus without_status = WithoutStatus::may_have_ended;
};

void add_if_of_a_job(std::map<std::uint64_t, Remains>& jobs, pb::Record record) {
  if (record.has_history_entry()) jobs[record.history_entry().job()].in_history = true;
  if (record.has_job_files()) jobs[record.job_files().job()].files = record.job_files();
  if (record.has_queued_task())
    jobs[record.queued_task().job()].queued.push_back(record.queued_task());
  if (record.has_job_events())
    jobs[record.job_events().job()].events.push_back(record.job_events());
  if (record.has_job()) {
    auto& job = jobs[record.job().id()];
    job.record = std::move(*record.mutable_job());
  }
  // Where both the live and the finished version are left, the finished one is the later.
  if (record.has_job_status()) {
    auto& status = jobs[record.job_status().id()].status;
    if (!status || !is_finished(status->state())) status = record.job_status();
  }
  if (record.has_task() && !record.task().attempts().empty()) {
    auto& task = jobs[record.task().job()].tasks[{record.task().group(), record.task().index()}];
    if (!is_finished(task.state()) || task.awaits_gang()) task = std::move(*record.mutable_task());
  }
}

Contents sort_out(std::vector<pb::Record> records) {
  Contents contents;
  for (auto& record : records) {
    if (record.has_cluster()) contents.cluster = record.cluster();
    if (record.has_restore()) contents.earlier_restore = record.restore();
    if (record.has_node()) contents.nodes[record.node().name()] = record.node();
    if (record.has_request_key()) contents.request_keys.push_back(record.request_key());
    if (record.has_usage()) contents.usage.push_back(record.usage());
    if (record.has_job_outcome())
      contents.outcomes[record.job_outcome().job()] = record.job_outcome().state();
    add_if_of_a_job(contents.jobs, std::move(record));
  }
  for (auto& [id, job] : contents.jobs) {
    if (const auto found = contents.outcomes.find(id); found != contents.outcomes.end())
      job.outcome = found->second;
  }
  return contents;
}

/// A finished job keeps its outcome, whichever of its tasks' records are left.
pb::JobStatus mend_finished(pb::JobStatus status, std::map<TaskId, pb::Task>& tasks,
                            RestorePlan& plan) {
  std::erase_if(tasks, [](const auto& entry) { return !is_finished(entry.second.state()); });
  for (auto& [id, task] : tasks) task.clear_awaits_gang();
  const auto uncancelled = std::ranges::count_if(
      tasks, [](const auto& entry) { return entry.second.state() != pb::CANCELLED; });
  if (!status.tasks_missing() &&
      std::cmp_not_equal(uncancelled, status.succeeded() + status.failed() + status.lost())) {
    status.set_tasks_missing(true);
    plan.losses.push_back(
        fmt::format("job {}: the records of some tasks; its outcome is kept", status.id()));
  }
  return status;
}

/// Counts a group again from its tasks. One whose record is lost counts as not begun, unless its
/// job is cancelled or its stage abandoned.
pb::GroupProgress mend_group(const pb::GroupSpec& spec, const pb::GroupProgress& before,
                             bool cancelled, std::span<pb::Task* const> tasks,
                             std::map<pb::State, std::uint32_t>& counts) {
  pb::GroupProgress group;
  group.set_restarts(before.restarts());
  group.set_abandoned(before.abandoned());
  group.set_abandoned_for(before.abandoned_for());
  const bool over = cancelled || !group.abandoned().empty();
  const auto count = [&](pb::State state, std::uint32_t times, bool ended) {
    counts[state] += times;
    if (state == pb::RUNNING) group.set_running(group.running() + times);
    group.set_ended(group.ended() + (ended ? times : 0));
    group.set_unsuccessful(group.unsuccessful() + (ended && state != pb::SUCCEEDED ? times : 0));
  };
  for (pb::Task* task : tasks) {
    mark_opened(group, task->index() - spec.first_index());
    if (over && !is_finished(task->state()) && task->attempts().rbegin()->has_result())
      task->set_state(pb::CANCELLED);
    if (over) task->clear_awaits_gang();
    count(task->state(), 1, is_finished(task->state()) && !task->awaits_gang());
  }
  if (over) count(pb::CANCELLED, spec.count() - static_cast<std::uint32_t>(tasks.size()), true);
  return group;
}

pb::JobStatus mend_unfinished(const pb::JobRecord& record, pb::JobStatus status,
                              std::map<TaskId, pb::Task>& tasks) {
  status.set_id(record.id());
  if (tasks.size() == task_count(record.spec()) &&
      std::ranges::all_of(tasks,
                          [](const auto& entry) { return is_finished(entry.second.state()); })) {
    for (auto& [id, task] : tasks) task.clear_awaits_gang();
  }
  std::vector<std::vector<pb::Task*>> by_group(
      static_cast<std::size_t>(record.spec().groups_size()));
  for (auto& [id, task] : tasks) by_group[id.group].push_back(&task);
  std::map<pb::State, std::uint32_t> counts;
  for (int i = 0; i < record.spec().groups_size(); ++i) {
    auto& group = i < status.groups_size() ? *status.mutable_groups(i) : *status.add_groups();
    group = mend_group(record.spec().groups(i), group, status.has_stop(),
                       by_group[static_cast<std::size_t>(i)], counts);
  }
  // An admin may have given up the tasks that have no record, but that decision is asked for again.
  if (!status.has_stop()) status.set_tasks_missing(false);
  status.set_excused(static_cast<std::uint32_t>(
      std::ranges::count_if(tasks, [](const auto& entry) { return entry.second.excused(); })));
  status.set_running(counts[pb::RUNNING]);
  status.set_succeeded(counts[pb::SUCCEEDED]);
  status.set_failed(counts[pb::FAILED]);
  status.set_cancelled(counts[pb::CANCELLED]);
  status.set_lost(counts[pb::LOST]);
  status.set_held(!status.has_stop());
  status.set_events(status.events() + kEventsSkipped);
  // A pool takes no more tasks, because its next indices may already have been given out.
  if (record.spec().has_pool() && !status.has_stop()) status.set_closed(true);
  return status;
}

// ---- Ends that only other records, such as events, still show ----

std::vector<const pb::JobEvent*> events_in_order(const Remains& job) {
  std::vector<const pb::JobEvent*> events;
  for (const auto& batch : job.events) {
    for (const auto& event : batch.events()) events.push_back(&event);
  }
  std::ranges::sort(events, {}, &pb::JobEvent::sequence);
  return events;
}

void end_task_as_told(const pb::JobEvent& event, pb::Task& task) {
  pb::ContainerRef container = event.container();
  task.set_job(container.job());
  task.set_group(container.group());
  task.set_index(container.index());
  task.set_state(event.state());
  task.set_reason(event.reason());
  *task.mutable_end() = event.end();
  task.clear_awaits_gang();
  while (std::cmp_less(task.attempts_size(), event.container().attempt())) {
    container.set_attempt(static_cast<std::uint32_t>(task.attempts_size()) + 1);
    pb::Attempt& attempt = *task.add_attempts();
    *attempt.mutable_assignment()->mutable_container() = container;
    attempt.set_node(event.node());
  }
  for (auto& attempt : *task.mutable_attempts()) {
    if (attempt.has_result()) continue;
    pb::ContainerResult& result = *attempt.mutable_result();
    set_end(result, ending::record_lost());
    result.set_ended_at(event.at());
    if (attempt.assignment().container().attempt() != event.container().attempt() ||
        !event.has_exit_code())
      continue;
    result.set_outcome(pb::ContainerResult::EXITED);
    result.set_exit_code(event.exit_code());
  }
}

/// Ends each task whose latest event says that it has ended. If its record is lost or out of date,
/// it would otherwise run again.
void end_tasks_as_told(Remains& job) {
  std::map<TaskId, const pb::JobEvent*> latest;
  for (const pb::JobEvent* event : events_in_order(job)) {
    if (event->container().attempt() > 0) latest[id_of(event->container()).task] = event;
  }
  for (const auto& [id, event] : latest) {
    if (event->kind() != pb::JobEvent::TASK_ENDED) continue;
    pb::Task& task = job.tasks[id];
    if ((!is_finished(task.state()) || task.awaits_gang()) &&
        std::cmp_less_equal(task.attempts_size(), event->container().attempt()))
      end_task_as_told(*event, task);
  }
}

/// Takes a job whose status does not show it as finished, and returns its end if it may have ended.
std::optional<pb::JobEvent> end_of(const Remains& job, WithoutStatus without_status,
                                   std::int64_t now_wall_ms) {
  const auto events = events_in_order(job);
  if (!events.empty() && events.back()->kind() == pb::JobEvent::ENDED &&
      (!job.status || job.status->events() <= events.back()->sequence()))
    return *events.back();
  // A job that had ended as lost goes on when its node returns.
  if (std::ranges::count(events, pb::JobEvent::TASK_RETURNED, &pb::JobEvent::kind) > 0)
    return std::nullopt;
  const bool is_under_way =
      job.status || !job.queued.empty() || std::ranges::any_of(job.tasks, [](const auto& entry) {
        return !is_finished(entry.second.state());
      });
  if (!job.outcome && !job.in_history &&
      (is_under_way || without_status == WithoutStatus::unfinished))
    return std::nullopt;
  pb::JobEvent end;
  end.set_at(now_wall_ms);
  end.set_state(job.outcome.value_or(pb::LOST));
  if (end.state() == pb::SUCCEEDED) {
    end.set_exit_code(0);
    end.mutable_end()->set_cause(pb::End::EXITED);
  } else {
    set_end(end, job.outcome || job.in_history ? ending::result_lost() : ending::status_lost());
  }
  return end;
}

/// Tasks without a finished record count as lost, unless the whole job succeeded or was cancelled.
pb::JobStatus finish(const pb::JobRecord& record, pb::JobStatus status, const pb::JobEvent& end,
                     std::map<TaskId, pb::Task>& tasks) {
  std::erase_if(tasks, [](const auto& entry) { return !is_finished(entry.second.state()); });
  for (auto& [id, task] : tasks) task.clear_awaits_gang();
  status = mend_unfinished(record, std::move(status), tasks);
  const auto missing = task_count(record.spec()) - ended_tasks(status);
  if (end.state() == pb::SUCCEEDED) {
    status.set_succeeded(status.succeeded() + missing);
  } else if (end.state() == pb::CANCELLED) {
    status.set_cancelled(status.cancelled() + missing);
  } else {
    status.set_lost(status.lost() + missing);
  }
  status.set_tasks_missing(missing > 0);
  status.set_state(end.state());
  status.set_ended_at(end.at());
  status.set_reason(end.reason());
  *status.mutable_end() = end.end();
  status.set_reason_has_killed(!status.killed().empty());
  if (end.has_exit_code()) status.set_exit_code(end.exit_code());
  status.set_held(false);
  status.clear_hold();
  status.clear_waits_for();
  return status;
}

void add_job(const pb::JobRecord& record, Remains& job, Contents& contents,
             std::int64_t now_wall_ms, RestorePlan& plan) {
  if (!job.status) plan.losses.push_back(fmt::format("job {}: its status", record.id()));
  pb::JobStatus status = job.status.value_or(Job(record).status());
  end_tasks_as_told(job);
  // A pool's record may be older than some of its tasks.
  std::erase_if(job.tasks, [&](const auto& entry) {
    return record.spec().has_pool() && entry.first.index >= task_count(record.spec());
  });
  if (is_finished(status.state())) {
    status = mend_finished(std::move(status), job.tasks, plan);
  } else {
    const auto end = end_of(job, contents.without_status, now_wall_ms);
    Job mended(record, mend_unfinished(record, status, job.tasks));
    mended.update_state({now_wall_ms});
    // If the records of all its tasks are left, their outcome counts, and not the guess "lost".
    const bool tasks_tell = is_finished(mended.status().state()) && end && end->state() == pb::LOST;
    if (end && !tasks_tell) {
      status = finish(record, std::move(status), *end, job.tasks);
    } else {
      status = mended.status();
    }
  }
  if (status.held()) plan.quarantined.push_back(record.id());
  contents.outcomes.erase(record.id());
  if (is_finished(status.state())) contents.outcomes[record.id()] = status.state();
  for (auto& [id, task] : job.tasks) {
    const pb::Attempt& last = *task.attempts().rbegin();
    if (!last.has_result()) {
      contents.nodes[last.node()].set_name(last.node());
      contents.nodes[last.node()].set_removed(false);
    }
    *plan.records.emplace_back().mutable_task() = std::move(task);
  }
  for (auto& queued : job.queued) {
    if (status.held() && queued.index() < task_count(record.spec()) &&
        !job.tasks.contains({0, queued.index()}))
      *plan.records.emplace_back().mutable_queued_task() = std::move(queued);
  }
  for (auto& events : job.events)
    *plan.records.emplace_back().mutable_job_events() = std::move(events);
  if (job.files) *plan.records.emplace_back().mutable_job_files() = std::move(*job.files);
  *plan.records.emplace_back().mutable_job() = record;
  *plan.records.emplace_back().mutable_job_status() = std::move(status);
}

/// Numbers the history afresh, since it has to be without gaps.
void add_history(RestorePlan& plan) {
  std::vector<std::pair<std::int64_t, std::uint64_t>> endings;
  for (const auto& record : plan.records) {
    const auto& status = record.job_status();
    if (is_finished(status.state())) endings.emplace_back(status.ended_at(), status.id());
  }
  std::ranges::sort(endings);
  for (const auto& [ended_at, job] : endings) {
    auto& entry = *plan.records.emplace_back().mutable_history_entry();
    entry.set_position(++plan.finished_jobs);
    entry.set_job(job);
  }
}

/// Lists the ids up to `last_job_id` that have no job. A node may yet report a container of one.
pb::RestoreRecord unknown_ids(const std::map<std::uint64_t, Remains>& jobs,
                              std::uint64_t last_job_id) {
  pb::RestoreRecord restore;
  restore.set_last_job_id(last_job_id);
  std::uint64_t next = 1;
  const auto skip_to = [&](std::uint64_t known) {
    if (known > next) {
      auto& range = *restore.add_unknown();
      range.set_first(next);
      range.set_last(known - 1);
    }
    next = known + 1;
  };
  for (const auto& [id, job] : jobs) skip_to(id);
  skip_to(last_job_id + 1);
  return restore;
}

/// Gives an upper bound on the job ids that were issued since `wall_ms`, which is 0 if unknown.
std::uint64_t ids_since(std::int64_t wall_ms, std::int64_t now_wall_ms) {
  // With no date to count from, the number of seconds since 1970 exceeds any cluster's count.
  return static_cast<std::uint64_t>(
      wall_ms == 0 ? now_wall_ms / 1000
                   : kIdsPerMs * std::max<std::int64_t>(0, now_wall_ms - wall_ms));
}

/// Reports the missing ids as losses, apart from those that an earlier restore has reported.
void list_gaps(const pb::RestoreRecord& restore, std::uint64_t known_before,
               std::uint64_t last_issued, RestorePlan& plan) {
  for (const auto& range : restore.unknown()) {
    const auto first = std::max(range.first(), known_before + 1);
    const auto last = std::min(range.last(), last_issued);
    if (first > last) continue;
    plan.losses.push_back(fmt::format(
        "{}: no record, as also when a job has left the history",
        first == last ? fmt::format("job {}", first) : fmt::format("jobs {} to {}", first, last)));
  }
}

}  // namespace

Expected<RestorePlan> plan_restore(std::vector<pb::Record> records,
                                   const pb::ClusterRecord& replaced, std::int64_t now_wall_ms,
                                   WithoutStatus without_status) {
  Contents contents = sort_out(std::move(records));
  contents.without_status = without_status;
  pb::ClusterRecord& cluster = contents.cluster;
  if (cluster.cluster_id().empty()) cluster.set_cluster_id(replaced.cluster_id());
  if (cluster.cluster_id().empty()) return fail("the cluster's id is lost");
  if (!replaced.cluster_id().empty() && replaced.cluster_id() != cluster.cluster_id()) {
    return fail("the records are of cluster {}, not of cluster {}", cluster.cluster_id(),
                replaced.cluster_id());
  }

  RestorePlan plan{.as_of = cluster.written_at()};
  std::uint64_t last_issued = std::max(
      cluster.last_job_id(), contents.outcomes.empty() ? 0 : contents.outcomes.rbegin()->first);
  for (auto& [id, job] : contents.jobs) {
    last_issued = std::max(last_issued, id);
    if (!job.record) continue;
    plan.as_of = std::max(plan.as_of, job.record->submitted_at());
    add_job(*job.record, job, contents, now_wall_ms, plan);
  }
  std::erase_if(contents.jobs, [](const auto& entry) { return !entry.second.record; });
  add_history(plan);
  for (const auto& [name, node] : contents.nodes)
    *plan.records.emplace_back().mutable_node() = node;
  // Executors and reservations are left out: they hold no process, and are made again.
  // So are tokens, of which some may have been revoked since.
  for (const auto& usage : contents.usage) *plan.records.emplace_back().mutable_usage() = usage;
  for (const auto& [job, state] : contents.outcomes) {
    pb::JobOutcome& outcome = *plan.records.emplace_back().mutable_job_outcome();
    outcome.set_job(job);
    outcome.set_state(state);
  }
  for (const auto& key : contents.request_keys) {
    if (contents.jobs.contains(key.job())) *plan.records.emplace_back().mutable_request_key() = key;
  }

  // New ids lie above those that either the given records or the replaced store may have issued.
  // kIdsSkipped is added only to the former, or each repeat of a restore would add it once more.
  cluster.set_last_job_id(std::max(
      last_issued + kIdsSkipped + ids_since(plan.as_of, now_wall_ms),
      replaced.last_job_id() +
          (replaced.written_at() == 0 ? 0 : ids_since(replaced.written_at(), now_wall_ms))));
  cluster.set_finished_jobs(plan.finished_jobs);
  cluster.set_written_at(now_wall_ms);
  // The clock puts the incarnation above those of restores that neither record knows of.
  cluster.set_incarnation(std::max({cluster.incarnation() + 1, replaced.incarnation() + 1,
                                    static_cast<std::uint64_t>(now_wall_ms)}));
  plan.first_new_id = cluster.last_job_id() + 1;

  pb::RestoreRecord restore = unknown_ids(contents.jobs, cluster.last_job_id());
  for (const auto id : plan.quarantined) {
    if (!contents.jobs[id].record.value_or(pb::JobRecord()).outline_only())
      restore.add_accounted_for(id);
  }
  list_gaps(restore, contents.earlier_restore.last_job_id(), last_issued, plan);
  *plan.records.emplace_back().mutable_restore() = restore;
  *plan.records.emplace_back().mutable_cluster() = cluster;
  return plan;
}

}  // namespace berth::core
