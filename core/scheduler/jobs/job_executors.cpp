#include "core/scheduler/jobs/job_executors.hpp"

namespace berth::core {

std::optional<ExecutorSetId> executor_set_of(const pb::GroupSpec& group) {
  if (group.executors() == 0) return std::nullopt;
  return ExecutorSetId{group.executors() - 1};
}

const pb::ExecutorSpec& executor_spec(const pb::JobSpec& spec, ExecutorSetId set) {
  return spec.executors(static_cast<int>(position_of(set)));
}

JobExecutors::JobExecutors(const pb::JobSpec& spec) {
  for (const auto& executors : spec.executors())
    sets_.push_back({constraint_of(executors.resources())});
}

std::uint32_t JobExecutors::count(ExecutorSetId set) const {
  return sets_[position_of(set)].count;
}

const Constraint& JobExecutors::constraint(ExecutorSetId set) const {
  return sets_[position_of(set)].constraint;
}

bool JobExecutors::needs_all(const JobState& job, ExecutorSetId set) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (executor_set_of(job.group_spec(group)) == set && gang_of(job.spec(), group) &&
        job.progress(group).ended() < job.group_spec(group).count())
      return true;
  }
  return false;
}

std::uint32_t JobExecutors::wanted(const JobState& job, ExecutorSetId set) const {
  if (count(set) > 0 && needs_all(job, set)) return 0;
  const bool awaits_tasks = takes_tasks(job.spec(), job.status()) && job.may_start();
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (executor_set_of(job.group_spec(group)) == set && (awaits_tasks || job.startable(group) > 0))
      return executor_spec(job.spec(), set).count() - count(set);
  }
  return 0;
}

bool JobExecutors::keeps(const JobState& job, ExecutorId id) const {
  const ExecutorSetId set = id.set;
  bool is_busy = false;
  bool has_use = false;
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (executor_set_of(job.group_spec(group)) != set) continue;
    const std::uint32_t open = job.group(group).open();
    const bool has_work = takes_tasks(job.spec(), job.status()) || open + job.unplaced(group) > 0;
    is_busy = is_busy || open > 0;
    has_use = has_use || (job.is_ready(group) && has_work);
  }
  const bool is_incomplete =
      needs_all(job, set) && count(set) < executor_spec(job.spec(), set).count();
  return has_use && !executors_.at(id).evicted() && (is_busy || !is_incomplete);
}

void JobExecutors::load(const pb::Executor& executor) {
  const ExecutorId id = id_of(executor);
  executors_[id] = executor;
  ++sets_[position_of(id.set)].count;
  note_change(id);
}

const pb::Executor& JobExecutors::add(JobState& job, ExecutorSetId set, pb::Slot slot,
                                      std::uint64_t incarnation, Now now, Writes& writes) {
  const ExecutorId id{job.description().id(), set, job.status().executors_made(),
                      static_cast<std::uint32_t>(incarnation)};
  job.edit_status().set_executors_made(id.index + 1);
  *slot.mutable_assignment()->mutable_container() = to_ref(id);
  *slot.mutable_assignment()->mutable_user() = job.description().record().user();
  pb::Executor& executor = *put(writes).mutable_executor();
  *executor.mutable_slot() = std::move(slot);
  executor.set_assigned_at(now.wall_ms);
  load(executor);
  job.note(pb::JobEvent::EXECUTOR_ADDED, executor);
  return executors_.at(id);
}

void JobExecutors::evict(ExecutorId id, Writes& writes) {
  executors_.at(id).set_evicted(true);
  *put(writes).mutable_executor() = executors_.at(id);
  note_change(id);
}

void JobExecutors::remove(JobState& job, ExecutorId id, Writes& writes) {
  job.note(pb::JobEvent::EXECUTOR_REMOVED, executors_.at(id));
  *erase(writes).mutable_executor() = std::move(executors_.extract(id).mapped());
  --sets_[position_of(id.set)].count;
}

JobExecutors::Demand JobExecutors::demand_of(const JobState& job) const {
  Demand demand{.takes_tasks = takes_tasks(job.spec(), job.status())};
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    demand.stages.push_back({.is_ready = job.is_ready(group),
                             .has_startable = job.startable(group) > 0,
                             .has_unplaced = job.unplaced(group) > 0,
                             .has_open = job.group(group).open() > 0});
  }
  for (const Set& set : sets_) demand.executor_counts.push_back(set.count);
  return demand;
}

std::vector<ExecutorId> JobExecutors::take_changed(const JobState& job) {
  const std::set<ExecutorId> noted = std::exchange(changed_, {});
  std::vector<ExecutorId> changed;
  if (Demand demand = demand_of(job); demand != last_demand_) {
    last_demand_ = std::move(demand);
    for (const auto& [id, executor] : executors_) changed.push_back(id);
  } else {
    std::ranges::copy_if(noted, std::back_inserter(changed),
                         [&](ExecutorId id) { return executors_.contains(id); });
  }
  return changed;
}

}  // namespace berth::core
