#include "core/node/process_shares.hpp"

#include <algorithm>
#include <map>

namespace berth::core {

bool is_short_of_processes(std::int64_t in_use, std::int64_t limit) {
  return limit > 0 && in_use * 10 >= limit * 9;
}

std::optional<std::string> choose_to_give_way(const std::vector<ProcessUse>& uses,
                                              std::int64_t limit) {
  std::map<std::string, std::int64_t> by_user;
  for (const auto& use : uses) by_user[use.user] += use.processes;
  if (by_user.size() < 2) return std::nullopt;
  const auto largest = std::ranges::max_element(uses, {}, [&](const ProcessUse& use) {
    return std::pair(by_user.at(use.user), use.processes);
  });
  if (!is_short_of_processes(by_user.at(largest->user) * std::ssize(by_user), limit))
    return std::nullopt;
  return largest->container;
}

}  // namespace berth::core
