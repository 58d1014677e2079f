// What a job asks of the cluster at any one time.

#include <algorithm>

#include "core/scheduler/jobs/job.hpp"
#include "core/spec/stages.hpp"

namespace berth::core {

bool Job::may_start() const {
  return !status_.held() && !status_.has_hold() && !status_.has_stop() &&
         status_.waits_for().empty();
}

bool Job::is_ready(std::uint32_t group) const {
  return may_start() && (groups_[group].predecessors == 0 || awaited_stages(group).empty());
}

std::uint32_t Job::unplaced(std::uint32_t group) const {
  return unopened(group) + static_cast<std::uint32_t>(groups_[group].retries.size());
}

std::uint32_t Job::startable(std::uint32_t group) const {
  if (unplaced(group) == 0 || !is_ready(group)) return 0;
  if (const auto leader = gang_of(group); leader && gang_size(*leader) > 0) return 0;
  const std::uint32_t cap = group_spec(group).max_running();
  return cap == 0 ? unplaced(group)
                  : std::min(unplaced(group), cap - std::min(cap, groups_[group].open));
}

std::vector<std::uint32_t> Job::claimants() const {
  std::vector<std::uint32_t> groups;
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (executors_of(group) == 0 && gang_of(group).value_or(group) == group)
      groups.push_back(group);
  }
  for (std::uint32_t i = 0; i < executor_groups_.size(); ++i)
    groups.push_back(kFirstExecutorGroup + i);
  return groups;
}

std::uint32_t Job::claims_waiting(std::uint32_t claimant) const {
  if (is_executor_group(claimant))
    return needs_all(claimant) ? std::min(1U, executors_wanted(claimant))
                               : executors_wanted(claimant);
  if (!gang_of(claimant)) return startable(claimant);
  return std::ranges::any_of(members_of(claimant),
                             [&](std::uint32_t member) { return startable(member) > 0; })
             ? 1
             : 0;
}

std::uint32_t Job::claims_of_use(std::uint32_t claimant) const {
  if (!is_executor_group(claimant) || needs_all(claimant)) return claims_waiting(claimant);
  std::int64_t executors = 0;
  for (std::uint32_t group = 0; group < group_count(); ++group) {
    if (executors_of(group) != claimant) continue;
    const auto each =
        tasks_per_executor(executor_spec(claimant).resources(), group_spec(group).resources())
            .count;
    executors += (startable(group) + each - 1) / each;
  }
  return static_cast<std::uint32_t>(executors);
}

Claim Job::claim(std::uint32_t claimant) const {
  Claim claim{.user = record_.user(), .account = account_};
  if (is_executor_group(claimant)) {
    const pb::ExecutorSpec& executors = executor_spec(claimant);
    claim.members.push_back({claimant, needs_all(claimant) ? executors.count() : 1,
                             executors.resources(),
                             executor_groups_[claimant - kFirstExecutorGroup].constraint});
    claim.together = executors.together();
    claim.apart = executors.apart();
  } else {
    for (const auto member : members_of(claimant)) {
      const std::uint32_t count = gang_of(claimant) ? unplaced(member) : 1;
      if (count > 0)
        claim.members.push_back(
            {member, count, group_spec(member).resources(), groups_[member].constraint});
    }
    claim.together = group_spec(claimant).together();
    claim.apart = group_spec(claimant).apart();
    if (spec().time_limit_ms() > 0)
      claim.longest = Duration(spec().time_limit_ms() + spec().grace_ms());
  }
  for (auto& member : claim.members) {
    for (std::uint32_t group = 0; group < group_count(); ++group) {
      if (group == member.group ||
          (is_executor_group(member.group) && executors_of(group) == member.group))
        member.in_image = member.in_image || !group_spec(group).image().empty();
    }
    add_to(claim.total, amounts_of(member.resources), member.count);
    // Its time limit runs only from when the cards are programmed.
    for (const auto& request : member.resources.devices()) {
      if (!request.bitstream().empty()) claim.longest = {};
    }
  }
  std::ranges::stable_sort(claim.members, std::greater(), [](const Claim::Member& member) {
    std::int64_t devices = 0;
    for (const auto& request : member.resources.devices()) devices += request.amount();
    return std::tuple(!member.resources.constraint().empty(), devices, member.resources.cpu(),
                      member.resources.memory_bytes());
  });
  return claim;
}

std::set<std::string> Job::nodes_failed_on(std::uint32_t claimant) const {
  std::set<std::string> nodes;
  const auto add = [&](TaskId id) {
    for (const auto& attempt : tasks_.at(id).attempts()) {
      const bool succeeded = attempt.result().outcome() == pb::ContainerResult::EXITED &&
                             attempt.result().exit_code() == 0;
      if (!succeeded && !attempt.has_eviction()) nodes.insert(attempt.node());
    }
  };
  if (is_executor_group(claimant)) return nodes;
  if (gang_of(claimant)) {
    std::ranges::for_each(tasks_with(claimant), add);
  } else if (const auto& retries = groups_[claimant].retries; !retries.empty()) {
    add({claimant, *retries.begin()});
  }
  return nodes;
}

std::vector<std::string> Job::nodes_of(std::uint32_t claimant, std::size_t most) const {
  std::vector<std::string> nodes;
  for (const auto& [id, executor] : executors_) {
    if (id.task.group == claimant && nodes.size() < most) nodes.push_back(executor.slot().node());
  }
  for (auto task = tasks_.lower_bound({claimant, 0});
       task != tasks_.end() && task->first.group == claimant && nodes.size() < most; ++task) {
    const pb::Attempt& last = *task->second.attempts().rbegin();
    if (!last.has_result()) nodes.push_back(last.node());
  }
  return nodes;
}

}  // namespace berth::core
