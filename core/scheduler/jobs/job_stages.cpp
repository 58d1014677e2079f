// How the tasks of one job depend on one another. A gang starts as one, and when a member fails
// the others are stopped, and all start again or end. A stage that fails takes its successors
// along.

#include <csignal>

#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

bool has_bit(std::uint64_t bits, std::uint32_t position) {
  return ((bits >> position) & 1U) != 0;
}

/// The stages before such a one have succeeded, whatever a restored store says of them.
bool has_begun(const pb::GroupProgress& stage) {
  return stage.opened() > 0 || !stage.adopted().empty();
}

}  // namespace

std::vector<std::string> Job::awaited_stages(std::uint32_t group) const {
  std::vector<std::string> names;
  if (has_begun(progress(group))) return names;
  for (std::uint32_t other = 0; other < group_count(); ++other) {
    if (has_bit(groups_[group].predecessors, other) &&
        progress(other).ended() - progress(other).unsuccessful() < group_spec(other).count()) {
      names.push_back(group_spec(other).name());
    }
  }
  return names;
}

std::optional<std::uint32_t> gang_of(const pb::JobSpec& spec, std::uint32_t group) {
  if (spec.gang()) return 0;
  if (std::cmp_less(group, spec.groups_size()) && spec.groups(static_cast<int>(group)).barrier())
    return group;
  return std::nullopt;
}

std::optional<std::uint32_t> Job::gang_of(std::uint32_t group) const {
  return core::gang_of(spec(), group);
}

/// The groups whose tasks start with this one's, itself included.
std::vector<std::uint32_t> Job::members_of(std::uint32_t group) const {
  if (!spec().gang()) return {group};
  std::vector<std::uint32_t> all(group_count());
  for (std::uint32_t i = 0; i < group_count(); ++i) all[i] = i;
  return all;
}

/// The tasks of those groups that are in memory.
std::vector<TaskId> Job::tasks_with(std::uint32_t group) const {
  std::vector<TaskId> ids;
  for (auto task = tasks_.lower_bound({spec().gang() ? 0 : group, 0});
       task != tasks_.end() && (spec().gang() || task->first.group == group); ++task) {
    ids.push_back(task->first);
  }
  return ids;
}

std::uint32_t Job::gang_size(std::uint32_t leader) const {
  std::uint32_t open = 0;
  for (const auto member : members_of(leader)) open += groups_[member].open;
  return open;
}

/// Whether the job is a gang whose main tasks have all succeeded.
bool Job::only_helpers_remain() const {
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (group_spec(group).duty() == pb::GroupSpec::MAIN &&
        groups_[group].open + unplaced(group) + progress(group).unsuccessful() > 0)
      return false;
  }
  return spec().gang() && !status_.has_stop();
}

void Job::await_gang(pb::Task& task, pb::State state, Writes& writes) {
  task.set_state(state);
  task.set_excused(state != pb::SUCCEEDED);
  task.set_awaits_gang(true);
  count_task(task, 1);
  write_task(task, writes);
  if (group_spec(task.group()).duty() != pb::GroupSpec::MAIN || !only_helpers_remain()) return;
  for (auto& [id, helper] : tasks_)
    order_stop(helper, "stopped, since the training has ended", Duration(spec().grace_ms()),
               writes);
}

void Job::end_in_gang(pb::Task& task, pb::State state, Writes& writes) {
  const TaskId id{task.group(), task.index()};
  const pb::Attempt last = *task.attempts().rbegin();
  const Duration grace(spec().grace_ms());
  const std::string cause = fmt::format("{} of its gang: {}", title_of(id), task.reason());
  const auto duty = group_spec(id.group).duty();
  const bool dismissed = duty != pb::GroupSpec::MAIN && only_helpers_remain();
  const bool ignored = duty == pb::GroupSpec::OBSERVER && !last.has_eviction() &&
                       !status_.has_stop() &&
                       last.result().outcome() != pb::ContainerResult::REFUSED;
  if (!dismissed && last.has_eviction() && deserves_retry(task)) {
    const bool was_stopped = last.result().outcome() == pb::ContainerResult::STOPPED;
    await_retry(task, was_stopped ? task.reason() : last.eviction().reason(), writes);
  } else if (state == pb::SUCCEEDED || dismissed || ignored) {
    await_gang(task, state, writes);
  } else if (deserves_retry(task)) {
    pb::GroupProgress& leader = edit_progress(gang_of(id.group).value_or(id.group));
    if (last.result().outcome() != pb::ContainerResult::REFUSED)
      leader.set_restarts(leader.restarts() + 1);
    await_retry(task, task.reason(), writes);
    interrupt(id.group, "stopped because of " + cause, grace, writes);
  } else {
    end_task(id, state, writes);
    for (const auto member : members_of(id.group))
      abandon(member, "stopped because of " + cause, writes);
  }
  close_gang(id.group, writes);
}

void Job::evict(ContainerId id, const std::string& reason, Duration grace, Writes& writes) {
  const pb::Attempt* attempt = open_attempt(id);
  if (attempt == nullptr || attempt->has_eviction()) return;
  if (gang_of(id.task.group)) {
    interrupt(id.task.group, reason, grace, writes);
  } else {
    order_stop(tasks_.at(id.task), reason, grace, writes);
  }
}

/// Makes a whole gang start again.
void Job::interrupt(std::uint32_t group, const std::string& reason, Duration grace,
                    Writes& writes) {
  for (const TaskId id : tasks_with(group)) {
    pb::Task& task = tasks_.at(id);
    order_stop(task, reason, grace, writes);
    if (task.awaits_gang() && !status_.has_stop() && progress(id.group).abandoned().empty())
      await_retry(task, reason, writes);
  }
}

void Job::order_stop(pb::Task& task, const std::string& reason, Duration grace, Writes& writes) {
  pb::Attempt& attempt = *task.mutable_attempts()->rbegin();
  if (attempt.has_result() || attempt.has_eviction()) return;
  attempt.mutable_eviction()->set_reason(reason);
  pb::StopOrder& order = *attempt.mutable_eviction()->mutable_order();
  order.set_serial(status_.stop().serial() + 1);
  order.set_signal(SIGTERM);
  order.set_grace_ms(grace.count());
  task.set_reason(reason);
  evicted_.push_back(id_of(attempt.assignment()));
  write_task(task, writes);
}

/// Takes back the end of a task that awaits its gang.
void Job::leave_gang(pb::Task& task) {
  if (!task.awaits_gang()) return;
  count_task(task, -1);
  task.set_awaits_gang(false);
  task.set_excused(false);
  task.set_state(pb::PENDING);
}

/// Once no member runs or waits, the ends are final.
void Job::close_gang(std::uint32_t group, Writes& writes) {
  for (const auto member : members_of(group)) {
    if (groups_[member].open + unplaced(member) > 0) return;
  }
  for (const TaskId id : tasks_with(group)) end_task(id, tasks_.at(id).state(), writes);
}

void Job::abandon(std::uint32_t group, const std::string& reason, Writes& writes) {
  if (status_.has_stop() || !progress(group).abandoned().empty()) return;
  const std::uint32_t count = unopened(group);
  pb::GroupProgress& own = edit_progress(group);
  own.set_abandoned(reason);
  own.set_ended(own.ended() + count);
  own.set_unsuccessful(own.unsuccessful() + count);
  status_.set_cancelled(status_.cancelled() + count);
  end_waiting_tasks(group, pb::CANCELLED, writes);
  for (auto task = tasks_.lower_bound({group, 0});
       task != tasks_.end() && task->first.group == group; ++task) {
    order_stop(task->second, reason, Duration(spec().grace_ms()), writes);
  }
  abandon_successors(group, writes);
}

void Job::abandon_successors(std::uint32_t group, Writes& writes) {
  for (std::uint32_t other = 0; other < group_count(); ++other) {
    if (!has_bit(groups_[other].predecessors, group) || has_begun(progress(other))) continue;
    abandon(other,
            fmt::format("not run, because stage {} did not succeed", group_spec(group).name()),
            writes);
    close_gang(other, writes);
  }
}

}  // namespace berth::core
