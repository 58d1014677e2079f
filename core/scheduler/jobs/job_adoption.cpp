// What a job goes through only after a restore.

#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

pb::ContainerResult unknown(std::string reason) {
  pb::ContainerResult result;
  result.set_outcome(pb::ContainerResult::UNKNOWN);
  result.set_reason(std::move(reason));
  return result;
}

/// The outline is missing if the node has lost its store too. The job then has the least shape
/// that holds the container.
pb::JobSpec spec_of(const pb::ContainerReport& report) {
  pb::JobSpec spec;
  spec.set_name(report.has_outline() ? usable_name(report.outline().name()) : "unknown");
  *spec.mutable_groups() = report.outline().groups();
  if (spec.groups().empty()) {
    const auto& assignment = report.assignment();
    auto& group = *spec.add_groups();
    group.set_count(assignment.container().index() + 1);
    group.mutable_resources()->set_cpu(assignment.cpu());
    group.mutable_resources()->set_memory_bytes(assignment.memory_bytes());
    std::map<std::string, std::int64_t> amounts;
    for (const auto& device : assignment.devices()) amounts[device.kind()] += device.share();
    for (const auto& [kind, amount] : amounts) {
      auto& request = *group.mutable_resources()->add_devices();
      request.set_kind(kind);
      request.set_amount(amount);
    }
  }
  return spec;
}

}  // namespace

Expected<Job> Job::from_outline(const pb::ContainerReport& report) {
  if (!report.assignment().has_user()) return fail("its owner is unknown");
  pb::JobSpec spec = spec_of(report);
  for (auto& group : *spec.mutable_groups()) group.add_command("unknown");
  return normalize(std::move(spec)).map([&](pb::JobSpec checked) {
    for (auto& group : *checked.mutable_groups()) group.clear_command();
    checked.clear_working_dir();
    pb::JobRecord record;
    record.set_id(report.assignment().container().job());
    *record.mutable_user() = report.assignment().user();
    *record.mutable_spec() = std::move(checked);
    record.set_submitted_at(report.outline().submitted_at());
    record.set_outline_only(true);
    Job job(std::move(record));
    job.status_.set_held(true);
    job.status_.set_events(kEventsSkipped);
    return job;
  });
}

bool Job::has_unplaced_task() const {
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (unplaced(group) > 0) return true;
  }
  return false;
}

void Job::doubt_attempt(ContainerId id, std::string reason, Now now, Writes& writes) {
  pb::Task& task = close_attempt(id, unknown(std::move(reason)), now);
  task.set_state(pb::PENDING);
  groups_[id.task.group].retries.insert(id.task.index);
  note(pb::JobEvent::TASK_RETRYING, task);
  write_task(task, writes);
  update_state(now);
}

void Job::adopt_attempt(const std::string& node, const pb::ContainerReport& report, Now now,
                        Writes& writes) {
  const ContainerId id = id_of(report.assignment());
  pb::Task& task = open_task(id.task, writes);
  // An attempt's number is its position.
  for (auto number = static_cast<std::uint32_t>(task.attempts_size()) + 1; number < id.attempt;
       ++number) {
    pb::Attempt& forgotten = *task.add_attempts();
    *forgotten.mutable_assignment()->mutable_container() = to_ref({id.job, id.task, number});
    *forgotten.mutable_result() = unknown("its record was lost with the scheduler's store");
    forgotten.mutable_result()->set_output_bytes(0);
    forgotten.mutable_result()->set_ended_at(now.wall_ms);
  }
  pb::Attempt& attempt = *task.add_attempts();
  attempt.set_node(node);
  attempt.set_assigned_at(report.has_process() ? report.process().started_at() : now.wall_ms);
  *attempt.mutable_assignment() = report.assignment();
  *attempt.mutable_assignment()->mutable_user() = record_.user();
  task.set_reason("starting on " + node);
  note(pb::JobEvent::TASK_ASSIGNED, task);
  write_task(task, writes);
}

void Job::release(Now now, Writes& writes) {
  status_.set_held(false);
  note(pb::JobEvent::RELEASED);
  // A damaged store may have kept a failure and lost what followed from it.
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (!progress(group).abandoned().empty()) end_waiting_tasks(group, pb::CANCELLED, writes);
    if (progress(group).unsuccessful() > 0) abandon_successors(group, writes);
    close_gang(group, writes);
  }
  update_state(now);
  if (!record_.outline_only() || !has_unplaced_task()) return;
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    end_waiting_tasks(group, pb::LOST, writes);
    status_.set_lost(status_.lost() + unopened(group));
    edit_progress(group).set_opened(group_spec(group).count());
    edit_progress(group).clear_adopted();
  }
  status_.set_tasks_missing(true);
  if (status_.reason().empty())
    status_.set_reason("some tasks were lost with the scheduler's store");
  update_state(now);
}

}  // namespace berth::core
