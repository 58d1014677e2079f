// A job holds a set of executors for as long as a stage that runs in them is under way.

#include "core/scheduler/jobs/job.hpp"

namespace berth::core {

std::uint32_t Job::executors_of(std::uint32_t group) const {
  const std::uint32_t position = group_spec(group).executors();
  return position == 0 ? 0 : kFirstExecutorGroup + position - 1;
}

const pb::ExecutorSpec& Job::executor_spec(std::uint32_t executor_group) const {
  return spec().executors(static_cast<int>(executor_group - kFirstExecutorGroup));
}

std::uint32_t Job::executors_held(std::uint32_t executor_group) const {
  return executor_groups_[executor_group - kFirstExecutorGroup].held;
}

/// Executors for a barrier come all at once. Two jobs that each held some could wait for ever.
bool Job::needs_all(std::uint32_t executor_group) const {
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (executors_of(group) == executor_group && gang_of(group) &&
        progress(group).ended() < group_spec(group).count())
      return true;
  }
  return false;
}

std::uint32_t Job::executors_wanted(std::uint32_t executor_group) const {
  const std::uint32_t held = executors_held(executor_group);
  if (held > 0 && needs_all(executor_group)) return 0;
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (executors_of(group) == executor_group &&
        (startable(group) > 0 || (is_open() && may_start())))
      return executor_spec(executor_group).count() - held;
  }
  return 0;
}

bool Job::keeps(ContainerId executor) const {
  const std::uint32_t set = executor.task.group;
  bool busy = false;
  bool wanted = false;
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (executors_of(group) != set) continue;
    busy = busy || groups_[group].open > 0;
    wanted =
        wanted || (is_ready(group) && (is_open() || groups_[group].open + unplaced(group) > 0));
  }
  const bool incomplete = needs_all(set) && executors_held(set) < executor_spec(set).count();
  return wanted && !executors_.at(executor).evicted() && (busy || !incomplete);
}

void Job::restore_executor(const pb::Executor& executor) {
  const ContainerId id = id_of(executor.slot().assignment());
  executors_[id] = executor;
  ++executor_groups_[id.task.group - kFirstExecutorGroup].held;
  note_change(id);
}

const pb::Executor& Job::add_executor(pb::Slot slot, std::uint64_t incarnation, Now now,
                                      Writes& writes) {
  const ContainerId made{id(),
                         {slot.assignment().container().group(), status_.executors_made()},
                         static_cast<std::uint32_t>(incarnation)};
  status_.set_executors_made(status_.executors_made() + 1);
  *slot.mutable_assignment()->mutable_container() = to_ref(made);
  *slot.mutable_assignment()->mutable_user() = record_.user();
  pb::Executor& executor = *put(writes).mutable_executor();
  *executor.mutable_slot() = std::move(slot);
  executor.set_assigned_at(now.wall_ms);
  restore_executor(executor);
  note(pb::JobEvent::EXECUTOR_ADDED, executor.slot());
  if (spec().has_pool()) update_state(now);
  return executors_.at(made);
}

void Job::evict_executor(ContainerId id, Writes& writes) {
  executors_.at(id).set_evicted(true);
  *put(writes).mutable_executor() = executors_.at(id);
  note_change(id);
}

void Job::remove_executor(ContainerId id, Writes& writes) {
  note(pb::JobEvent::EXECUTOR_REMOVED, executors_.at(id).slot());
  *erase(writes).mutable_executor() = std::move(executors_.extract(id).mapped());
  --executor_groups_[id.task.group - kFirstExecutorGroup].held;
}

std::vector<ContainerId> Job::take_changed_executors() {
  std::string situation = is_open() ? "open " : "";
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    for (const bool fact :
         {is_ready(group), startable(group) > 0, unplaced(group) > 0, groups_[group].open > 0})
      situation += fact ? '1' : '0';
  }
  for (const ExecutorGroup& set : executor_groups_) situation += fmt::format(" {}", set.held);
  const std::set<ContainerId> noted = std::exchange(changed_executors_, {});
  std::vector<ContainerId> changed;
  if (std::exchange(last_situation_, situation) != situation) {
    for (const auto& [id, executor] : executors_) changed.push_back(id);
  } else {
    std::ranges::copy_if(noted, std::back_inserter(changed),
                         [&](ContainerId id) { return executors_.contains(id); });
  }
  return changed;
}

}  // namespace berth::core
