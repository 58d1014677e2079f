#pragma once

// Who gives way when a node's jobs run short of process ids.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace berth::core {

struct ProcessUse {
  std::string container;
  std::string user;
  std::int64_t processes = 0;
};

bool is_short_of_processes(std::int64_t in_use, std::int64_t limit);

/// The largest container of the user who has the most. There is none while a single user has the
/// node, or while nobody has more than an equal share of nine tenths of the limit.
std::optional<std::string> choose_to_give_way(const std::vector<ProcessUse>& uses,
                                              std::int64_t limit);

}  // namespace berth::core
