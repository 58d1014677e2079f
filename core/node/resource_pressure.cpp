#include "core/node/resource_pressure.hpp"

#include <algorithm>
#include <map>

namespace berth::core {
namespace {

constexpr std::int64_t kLeastUnreserved = 64 * kMiB;
/// The system keeps a thirty-second of the host within these bounds, and at most a quarter.
constexpr std::int64_t kLeastForSystem = 256 * kMiB;
constexpr std::int64_t kMostForSystem = 4096 * kMiB;
constexpr std::int64_t kShrinkStep = 128 * kMiB;
/// Running programs need this much for their code and the kernel's records, besides page tables.
constexpr std::int64_t kLeastAboveUse = 16 * kMiB;
constexpr Duration kCloseCheckInterval(50);
constexpr Duration kCalmCheckInterval(250);
/// No job fills this much between two calm checks.
constexpr std::int64_t kRoomForCalmChecks = 16'384 * kMiB;
constexpr std::int64_t kHighestOomScore = 1000;

struct Largest {
  std::vector<ContainerUse>::const_iterator use;  ///< The largest container of the largest user.
  std::int64_t user_total = 0;
  std::int64_t users = 0;
};

Largest find_largest(const std::vector<ContainerUse>& uses) {
  std::map<std::string, std::int64_t> by_user;
  for (const auto& use : uses) by_user[use.user] += use.amount;
  const auto largest = std::ranges::max_element(uses, {}, [&](const ContainerUse& use) {
    return std::pair(by_user.at(use.user), use.amount);
  });
  return {largest, uses.empty() ? 0 : by_user.at(largest->user), std::ssize(by_user)};
}

std::int64_t memory_for_system(const MemoryBudget& budget) {
  return std::min(std::clamp(budget.host / 32, kLeastForSystem, kMostForSystem), budget.host / 4);
}

std::int64_t process_floor(const ProcessBudget& budget, std::int64_t users) {
  return budget.all / (2 * users);
}

std::int64_t processes_for_later(const ProcessBudget& budget) {
  return budget.all / 8;
}

}  // namespace

std::int64_t process_limit_for_user(std::int64_t limit) {
  return limit - (limit / 4);
}

bool is_short_of_processes(std::int64_t in_use, std::int64_t limit) {
  return limit > 0 && in_use * 10 >= limit * 9;
}

std::optional<std::string> choose_process_victim(const std::vector<ContainerUse>& uses,
                                                 std::int64_t limit) {
  const Largest largest = find_largest(uses);
  if (largest.users < 2 || !is_short_of_processes(largest.user_total * largest.users, limit))
    return std::nullopt;
  return largest.use->container;
}

bool must_divide_processes(const ProcessBudget& budget, std::int64_t users,
                           std::int64_t containers) {
  return budget.all > 0 && users > 1 &&
         containers * budget.each > budget.all - processes_for_later(budget);
}

std::map<std::string, std::int64_t> divide_processes(const ProcessBudget& budget,
                                                     const std::vector<ContainerUse>& uses) {
  struct User {
    std::int64_t in_use = 0;
    std::int64_t containers = 0;
  };
  std::map<std::string, User> users;
  std::int64_t free = budget.all;
  for (const auto& use : uses) {
    users[use.user].in_use += use.amount;
    ++users[use.user].containers;
    free -= use.amount;
  }
  free = std::max<std::int64_t>(free, 0);
  const auto lack_of = [&](const User& user) {
    return std::max<std::int64_t>(process_floor(budget, std::ssize(users)) - user.in_use, 0);
  };
  std::int64_t lacking = 0;
  for (const auto& [name, user] : users) lacking += lack_of(user);
  const auto rest = std::max<std::int64_t>(free - lacking - processes_for_later(budget), 0);

  std::map<std::string, std::int64_t> limits;
  for (const auto& use : uses) {
    const User& user = users.at(use.user);
    const std::int64_t room = (lacking > free ? lack_of(user) * free / lacking : lack_of(user)) +
                              (rest / std::ssize(users));
    limits[use.container] = std::min(use.amount + (room / user.containers), budget.each);
  }
  return limits;
}

std::optional<std::int64_t> first_process_limit(const ProcessBudget& budget,
                                                const ProcessCrowd& crowd) {
  if (budget.all <= 0 || crowd.users < 2 || crowd.unassigned >= 2 * budget.each) return budget.each;
  const std::int64_t least = process_floor(budget, crowd.users) / crowd.own_containers;
  if (crowd.unassigned < std::clamp<std::int64_t>(least, 2, std::max<std::int64_t>(budget.each, 2)))
    return std::nullopt;
  return std::min(std::max(least, crowd.unassigned / (2 * crowd.own_containers)), budget.each);
}

std::int64_t unreserved_memory_limit(const MemoryBudget& budget) {
  const std::int64_t for_system = memory_for_system(budget);
  const std::int64_t for_jobs = std::min(budget.offered + budget.left_by_unreserved,
                                         budget.host - for_system - budget.left_by_reserved);
  const std::int64_t limit =
      std::max(for_jobs - std::clamp<std::int64_t>(budget.reserved_in_use, 0, budget.reserved),
               budget.left_by_unreserved + kLeastUnreserved);
  return limit / kMiB * kMiB;
}

std::int64_t next_unreserved_limit(const UnreservedCgroup& cgroup, std::int64_t wanted) {
  // Page tables take a 512th of the memory that they map, and this allows for twice that.
  const std::int64_t needed = cgroup.in_use + (cgroup.in_use / 256) + kLeastAboveUse;
  const std::int64_t lowest = std::max(cgroup.charged - kShrinkStep, needed) / kMiB * kMiB;
  return std::max(wanted, std::min(cgroup.limit, lowest));
}

std::optional<Duration> memory_check_interval(const MemoryBudget& budget,
                                              std::int64_t unreserved_in_use,
                                              std::int64_t unreserved_users) {
  const std::int64_t room = unreserved_memory_limit(budget) - unreserved_in_use;
  if (unreserved_users > 1 && room < kRoomForCalmChecks) return kCloseCheckInterval;
  if (budget.reserved == 0 && unreserved_users < 2) return std::nullopt;
  MemoryBudget all_in_use = budget;
  all_in_use.reserved_in_use = budget.reserved;
  return unreserved_in_use > unreserved_memory_limit(all_in_use) ? kCloseCheckInterval
                                                                 : kCalmCheckInterval;
}

int unreserved_oom_score(const MemoryBudget& budget, bool spared) {
  // The kernel kills the process with the highest sum of its oom_score_adj and its thousandths of
  // the memory that ran out. With half of the highest score, a spared process goes first only if it
  // has over half of the limit, and then its user has become the largest. A reserved process has a
  // score of 0, so its sum is at most the reservations' thousandths of the host.
  if (!spared || budget.reserved >= budget.host) return kHighestOomScore;
  return static_cast<int>(
      std::max(kHighestOomScore / 2, (budget.reserved * kHighestOomScore / budget.host) + 1));
}

std::vector<std::string> choose_memory_victims(std::vector<ContainerUse> uses,
                                               std::int64_t excess) {
  std::vector<std::string> victims;
  while (excess > 0) {
    const Largest largest = find_largest(uses);
    if (largest.user_total == 0) break;
    victims.push_back(largest.use->container);
    excess -= largest.use->amount;
    uses.erase(largest.use);
  }
  return victims;
}

std::int64_t shared_memory_limit(const MemoryBudget& budget, std::int64_t unowned) {
  // While a killed job's files are freed, reserved jobs may grow by several times as much.
  constexpr std::int64_t kLeastHeadStart = 2048 * kMiB;
  constexpr std::int64_t kParts = 5;
  const std::int64_t room = budget.host - memory_for_system(budget) - unowned;
  const std::int64_t unused = room - std::max<std::int64_t>(budget.reserved_in_use, 0);
  return std::max({room - budget.reserved, (unused - kLeastHeadStart) / kParts, kLeastUnreserved});
}

std::optional<std::string> user_over_memory_share(const std::vector<ContainerUse>& uses,
                                                  std::int64_t limit) {
  const Largest largest = find_largest(uses);
  if (largest.users < 2 || largest.user_total * largest.users <= limit) return std::nullopt;
  return largest.use->user;
}

}  // namespace berth::core
