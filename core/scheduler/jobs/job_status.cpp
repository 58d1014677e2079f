#include "core/scheduler/jobs/job_status.hpp"

#include <algorithm>

#include "core/model/users.hpp"
#include "core/scheduler/jobs/job_description.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

void add_to_counts(pb::JobStatus& status, const pb::Task& task, int sign) {
  const auto step = static_cast<std::uint32_t>(sign);
  if (task.state() == pb::RUNNING) {
    pb::GroupProgress& group = *status.mutable_groups(static_cast<int>(task.group()));
    group.set_running(group.running() + step);
    status.set_running(status.running() + step);
  }
  if (task.state() == pb::SUCCEEDED) status.set_succeeded(status.succeeded() + step);
  if (task.state() == pb::FAILED) status.set_failed(status.failed() + step);
  if (task.state() == pb::CANCELLED) status.set_cancelled(status.cancelled() + step);
  if (task.state() == pb::LOST) status.set_lost(status.lost() + step);
  if (task.excused()) status.set_excused(status.excused() + step);
}

/// For a job whose tasks have all ended.
pb::State final_state(const pb::JobSpec& spec, const pb::JobStatus& status) {
  const std::uint32_t faulty = status.failed() + status.lost();
  if (faulty + status.cancelled() <= status.excused())
    return spec.has_pool() && !status.closed() ? pb::CANCELLED : pb::SUCCEEDED;
  if (status.cancelled() > 0 && (status.has_stop() || faulty == 0)) return pb::CANCELLED;
  return status.failed() > 0 ? pb::FAILED : pb::LOST;
}

}  // namespace

pb::JobStatus first_status(const pb::JobRecord& record) {
  const pb::JobSpec& spec = record.spec();
  pb::JobStatus status;
  status.set_id(record.id());
  for (int i = 0; i < spec.groups_size(); ++i) status.add_groups();
  const auto awaited = dependencies_of(spec);
  status.mutable_waits_for()->Add(awaited.begin(), awaited.end());
  if (spec.hold()) {
    status.mutable_hold()->set_by(label_of(record.user()));
    status.mutable_hold()->set_by_owner(true);
  }
  return status;
}

pb::State state_after(const pb::ContainerResult& result, bool cancelled) {
  switch (result.outcome()) {
    case pb::ContainerResult::EXITED:
      return result.exit_code() == 0 ? pb::SUCCEEDED : pb::FAILED;
    case pb::ContainerResult::STOPPED:
      return pb::CANCELLED;
    case pb::ContainerResult::UNKNOWN:
      return cancelled ? pb::CANCELLED : pb::LOST;
    case pb::ContainerResult::REFUSED:
      return cancelled ? pb::CANCELLED : pb::FAILED;
    default:
      return pb::FAILED;
  }
}

bool takes_tasks(const pb::JobSpec& spec, const pb::JobStatus& status) {
  return spec.has_pool() && !status.closed() && !status.has_stop();
}

bool has_begun(const pb::GroupProgress& progress) {
  return progress.opened() > 0 || !progress.adopted().empty();
}

void mark_opened(pb::GroupProgress& progress, std::uint32_t position) {
  auto& adopted = *progress.mutable_adopted();
  if (position != progress.opened()) {
    adopted.Add(position);
    std::rotate(std::upper_bound(adopted.begin(), adopted.end() - 1, position), adopted.end() - 1,
                adopted.end());
    return;
  }
  auto next = adopted.begin();
  for (++position; next != adopted.end() && *next == position; ++next) ++position;
  adopted.erase(adopted.begin(), next);
  progress.set_opened(position);
}

std::uint32_t unopened_tasks(const pb::JobSpec& spec, const pb::JobStatus& status,
                             std::uint32_t group) {
  const pb::GroupProgress& progress = status.groups(static_cast<int>(group));
  if (status.has_stop() || !progress.abandoned().empty()) return 0;
  return spec.groups(static_cast<int>(group)).count() - progress.opened() -
         static_cast<std::uint32_t>(progress.adopted_size());
}

bool abandon_unopened_tasks(const pb::JobSpec& spec, pb::JobStatus& status, std::uint32_t group,
                            const EndReason& reason) {
  pb::GroupProgress& progress = *status.mutable_groups(static_cast<int>(group));
  if (status.has_stop() || !progress.abandoned().empty()) return false;
  const std::uint32_t count = unopened_tasks(spec, status, group);
  progress.set_abandoned(reason.text);
  progress.set_abandoned_for(reason.cause);
  progress.set_ended(progress.ended() + count);
  progress.set_unsuccessful(progress.unsuccessful() + count);
  status.set_cancelled(status.cancelled() + count);
  return true;
}

void count_task(pb::JobStatus& status, const pb::Task& task) {
  add_to_counts(status, task, 1);
}

void uncount_task(pb::JobStatus& status, const pb::Task& task) {
  add_to_counts(status, task, -1);
}

void derive_state(const pb::JobSpec& spec, pb::JobStatus& status, bool has_executors, Now now) {
  const auto ended = ended_tasks(status);
  if (ended < task_count(spec) || takes_tasks(spec, status)) {
    const bool is_under_way = status.running() + ended > 0 || (spec.has_pool() && has_executors);
    status.set_state(is_under_way ? pb::RUNNING : pb::PENDING);
    return;
  }
  status.set_state(final_state(spec, status));
  status.set_ended_at(now.wall_ms);
  status.set_held(false);
  status.clear_hold();
  if (status.state() == pb::SUCCEEDED) {
    status.set_exit_code(0);
    set_job_end(status, {pb::End::EXITED, ""});
  }
  if (status.reason_has_killed() || status.killed().empty()) return;
  add_clause(status, status.killed());
  status.set_reason_has_killed(true);
}

}  // namespace berth::core
