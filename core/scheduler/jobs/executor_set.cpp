#include "core/scheduler/jobs/executor_set.hpp"

namespace berth::core {
namespace {

/// These two convert between an executor group and its place in JobSpec.executors.
std::uint32_t position_of(std::uint32_t executor_group) {
  return executor_group - kFirstExecutorGroup;
}

std::uint32_t group_at(std::uint32_t position) {
  return kFirstExecutorGroup + position;
}

}  // namespace

std::uint32_t executor_group_of(const pb::GroupSpec& group) {
  return group.executors() == 0 ? 0 : group_at(group.executors() - 1);
}

const pb::ExecutorSpec& executor_spec(const pb::JobSpec& spec, std::uint32_t executor_group) {
  return spec.executors(static_cast<int>(position_of(executor_group)));
}

ExecutorSet::ExecutorSet(const pb::JobSpec& spec) {
  for (const auto& executors : spec.executors())
    groups_.push_back({constraint_of(executors.resources())});
}

std::vector<std::uint32_t> ExecutorSet::groups() const {
  std::vector<std::uint32_t> all(groups_.size());
  for (std::uint32_t position = 0; position < all.size(); ++position)
    all[position] = group_at(position);
  return all;
}

std::uint32_t ExecutorSet::count(std::uint32_t executor_group) const {
  return groups_[position_of(executor_group)].count;
}

const Constraint& ExecutorSet::constraint(std::uint32_t executor_group) const {
  return groups_[position_of(executor_group)].constraint;
}

bool ExecutorSet::needs_all(const JobState& job, std::uint32_t executor_group) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (executor_group_of(job.group_spec(group)) == executor_group && gang_of(job.spec(), group) &&
        job.progress(group).ended() < job.group_spec(group).count())
      return true;
  }
  return false;
}

std::uint32_t ExecutorSet::wanted(const JobState& job, std::uint32_t executor_group) const {
  if (count(executor_group) > 0 && needs_all(job, executor_group)) return 0;
  const bool awaits_tasks = takes_tasks(job.spec(), job.status()) && job.may_start();
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (executor_group_of(job.group_spec(group)) == executor_group &&
        (awaits_tasks || job.startable(group) > 0))
      return executor_spec(job.spec(), executor_group).count() - count(executor_group);
  }
  return 0;
}

bool ExecutorSet::keeps(const JobState& job, ContainerId id) const {
  const std::uint32_t executor_group = id.task.group;
  bool is_busy = false;
  bool has_use = false;
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (executor_group_of(job.group_spec(group)) != executor_group) continue;
    const std::uint32_t open = job.group(group).open();
    const bool has_work = takes_tasks(job.spec(), job.status()) || open + job.unplaced(group) > 0;
    is_busy = is_busy || open > 0;
    has_use = has_use || (job.is_ready(group) && has_work);
  }
  const bool is_incomplete =
      needs_all(job, executor_group) &&
      count(executor_group) < executor_spec(job.spec(), executor_group).count();
  return has_use && !executors_.at(id).evicted() && (is_busy || !is_incomplete);
}

void ExecutorSet::load(const pb::Executor& executor) {
  const ContainerId id = id_of(executor.slot().assignment());
  executors_[id] = executor;
  ++groups_[position_of(id.task.group)].count;
  note_change(id);
}

const pb::Executor& ExecutorSet::add(JobState& job, pb::Slot slot, std::uint64_t incarnation,
                                     Now now, Writes& writes) {
  const ContainerId id{job.description().id(),
                       {slot.assignment().container().group(), job.status().executors_made()},
                       static_cast<std::uint32_t>(incarnation)};
  job.edit_status().set_executors_made(id.task.index + 1);
  *slot.mutable_assignment()->mutable_container() = to_ref(id);
  *slot.mutable_assignment()->mutable_user() = job.description().record().user();
  pb::Executor& executor = *put(writes).mutable_executor();
  *executor.mutable_slot() = std::move(slot);
  executor.set_assigned_at(now.wall_ms);
  load(executor);
  job.note(pb::JobEvent::EXECUTOR_ADDED, executor);
  return executors_.at(id);
}

void ExecutorSet::evict(ContainerId id, Writes& writes) {
  executors_.at(id).set_evicted(true);
  *put(writes).mutable_executor() = executors_.at(id);
  note_change(id);
}

void ExecutorSet::remove(JobState& job, ContainerId id, Writes& writes) {
  job.note(pb::JobEvent::EXECUTOR_REMOVED, executors_.at(id));
  *erase(writes).mutable_executor() = std::move(executors_.extract(id).mapped());
  --groups_[position_of(id.task.group)].count;
}

ExecutorSet::Demand ExecutorSet::demand_of(const JobState& job) const {
  Demand demand{.takes_tasks = takes_tasks(job.spec(), job.status())};
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    demand.stages.push_back({.is_ready = job.is_ready(group),
                             .has_startable = job.startable(group) > 0,
                             .has_unplaced = job.unplaced(group) > 0,
                             .has_open = job.group(group).open() > 0});
  }
  for (const Group& group : groups_) demand.executor_counts.push_back(group.count);
  return demand;
}

std::vector<ContainerId> ExecutorSet::take_changed(const JobState& job) {
  const std::set<ContainerId> noted = std::exchange(changed_, {});
  std::vector<ContainerId> changed;
  if (Demand demand = demand_of(job); demand != last_demand_) {
    last_demand_ = std::move(demand);
    for (const auto& [id, executor] : executors_) changed.push_back(id);
  } else {
    std::ranges::copy_if(noted, std::back_inserter(changed),
                         [&](ContainerId id) { return executors_.contains(id); });
  }
  return changed;
}

}  // namespace berth::core
