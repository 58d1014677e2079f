#include "core/scheduler/jobs/job_claims.hpp"

#include <algorithm>

#include "core/spec/stages.hpp"

namespace berth::core {
namespace {

/// Members that are harder to place compare greater.
auto difficulty_of(const Claim::Member& member) {
  std::int64_t devices = 0;
  for (const auto& request : member.resources.devices()) devices += request.amount();
  return std::tuple(!member.resources.constraint().empty(), devices, member.resources.cpu(),
                    member.resources.memory_bytes());
}

}  // namespace

std::vector<Claimant> JobClaims::claimants() const {
  std::vector<Claimant> all;
  for (std::uint32_t group = 0; group < job_.group_count(); ++group) {
    if (!executor_set_of(job_.group_spec(group)) &&
        gang_of(job_.spec(), group).value_or(group) == group)
      all.push_back(Claimant::of_group(group));
  }
  for (std::uint32_t set = 0; std::cmp_less(set, job_.spec().executors_size()); ++set)
    all.push_back(Claimant::of_executors(ExecutorSetId{set}));
  return all;
}

std::uint32_t JobClaims::waiting(Claimant claimant) const {
  if (const auto set = claimant.executors()) {
    const std::uint32_t wanted = executors_.wanted(job_, *set);
    return JobExecutors::needs_all(job_, *set) ? std::min(1U, wanted) : wanted;
  }
  const std::uint32_t group = claimant.group().value_or(0);
  if (!gang_of(job_.spec(), group)) return job_.startable(group);
  const auto can_start = [&](std::uint32_t member) { return job_.startable(member) > 0; };
  return std::ranges::any_of(job_.description().members_of(group), can_start) ? 1 : 0;
}

std::uint32_t JobClaims::of_use(Claimant claimant) const {
  const auto set = claimant.executors();
  if (!set || JobExecutors::needs_all(job_, *set)) return waiting(claimant);
  const pb::Resources& room = executor_spec(job_.spec(), *set).resources();
  std::int64_t executors = 0;
  for (std::uint32_t group = 0; group < job_.group_count(); ++group) {
    if (executor_set_of(job_.group_spec(group)) != set) continue;
    const auto each = tasks_per_executor(room, job_.group_spec(group).resources()).count;
    executors += (job_.startable(group) + each - 1) / each;
  }
  return static_cast<std::uint32_t>(executors);
}

Claim JobClaims::claim(Claimant claimant) const {
  Claim claim{.user = job_.description().record().user(), .account = job_.description().account()};
  if (const auto set = claimant.executors()) {
    add_executors(*set, claim);
  } else {
    add_tasks(claimant.group().value_or(0), claim);
  }
  for (const auto& member : claim.members) {
    claim.total.add(ResourceVector::of(member.resources), member.count);
    // A time limit runs only from when the cards are programmed, so it bounds nothing then.
    for (const auto& request : member.resources.devices()) {
      if (!request.bitstream().empty()) claim.longest = {};
    }
  }
  std::ranges::stable_sort(claim.members, std::greater(), difficulty_of);
  return claim;
}

void JobClaims::add_executors(ExecutorSetId set, Claim& claim) const {
  const pb::ExecutorSpec& spec = executor_spec(job_.spec(), set);
  const bool in_image = std::ranges::any_of(job_.spec().groups(), [&](const pb::GroupSpec& group) {
    return executor_set_of(group) == set && !group.image().empty();
  });
  claim.members.push_back({Claimant::of_executors(set),
                           JobExecutors::needs_all(job_, set) ? spec.count() : 1, spec.resources(),
                           executors_.constraint(set), in_image});
  claim.together = spec.together();
  claim.apart = spec.apart();
}

void JobClaims::add_tasks(std::uint32_t group, Claim& claim) const {
  for (const auto member : job_.description().members_of(group)) {
    const std::uint32_t count = gang_of(job_.spec(), group) ? job_.unplaced(member) : 1;
    if (count == 0) continue;
    const pb::GroupSpec& spec = job_.group_spec(member);
    claim.members.push_back({Claimant::of_group(member), count, spec.resources(),
                             job_.description().constraint(member), !spec.image().empty()});
  }
  claim.together = job_.group_spec(group).together();
  claim.apart = job_.group_spec(group).apart();
  if (job_.spec().time_limit_ms() > 0)
    claim.longest = Duration(job_.spec().time_limit_ms() + job_.spec().grace_ms());
}

std::vector<std::string> JobClaims::nodes_of(Claimant claimant, std::size_t most) const {
  std::vector<std::string> nodes;
  if (const auto set = claimant.executors()) {
    for (const auto& [id, executor] : executors_.all()) {
      if (nodes.size() == most) break;
      if (id.set == *set) nodes.push_back(executor.slot().node());
    }
    return nodes;
  }
  for (const auto& [index, task] : job_.group(claimant.group().value_or(0)).tasks()) {
    if (nodes.size() == most) break;
    if (!last_attempt_of(task).has_result()) nodes.push_back(last_attempt_of(task).node());
  }
  return nodes;
}

std::set<std::string> JobClaims::nodes_failed_on(Claimant claimant) const {
  std::set<std::string> nodes;
  const auto group = claimant.group();
  if (!group) return nodes;
  const auto add = [&](TaskId id) {
    for (const auto& attempt : job_.find(id)->attempts()) {
      if (state_after(attempt.result(), false) != pb::SUCCEEDED && !attempt.has_eviction())
        nodes.insert(attempt.node());
    }
  };
  if (gang_of(job_.spec(), *group)) {
    std::ranges::for_each(job_.tasks_with(*group), add);
  } else if (const auto& retries = job_.group(*group).retries(); !retries.empty()) {
    add({*group, *retries.begin()});
  }
  return nodes;
}

}  // namespace berth::core
