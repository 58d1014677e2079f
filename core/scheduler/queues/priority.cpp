#include "core/scheduler/queues/priority.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace berth::core {

void UserPriorities::add(const Priority& priority, JobId job, bool reserved) {
  Level& level = levels_[priority];
  ++level.waiting;
  level.reserved += reserved ? 1 : 0;
  level.newest = std::max(level.newest, job);
  find_places();
}

void UserPriorities::remove(const Priority& priority, bool reserved) {
  Level& level = levels_.at(priority);
  level.reserved -= reserved ? 1 : 0;
  if (--level.waiting == 0) levels_.erase(priority);
  find_places();
}

void UserPriorities::find_places() {
  Place next;
  std::int32_t shared = 0;
  for (auto& [priority, level] : levels_) {
    if (std::exchange(shared, priority.shared) != priority.shared) next = {};
    level.place.above_reservation = next.above_reservation;
    next.above_reservation = next.above_reservation || level.reserved > 0;
  }
  for (auto& [priority, level] : std::views::reverse(levels_)) {
    if (std::exchange(shared, priority.shared) != priority.shared) next = {};
    level.place.behind = next.behind;
    next.behind = std::max(next.behind, level.newest);
  }
}

}  // namespace berth::core
