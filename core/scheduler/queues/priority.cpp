#include "core/scheduler/queues/priority.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace berth::core {

void Ladder::add(const Priority& priority, JobId job, bool reserved) {
  Rung& rung = rungs_[priority];
  ++rung.waiting;
  rung.reserved += reserved ? 1 : 0;
  rung.newest = std::max(rung.newest, job);
  find_places();
}

void Ladder::remove(const Priority& priority, bool reserved) {
  Rung& rung = rungs_.at(priority);
  rung.reserved -= reserved ? 1 : 0;
  if (--rung.waiting == 0) rungs_.erase(priority);
  find_places();
}

void Ladder::find_places() {
  Place next;
  std::int32_t shared = 0;
  for (auto& [priority, rung] : rungs_) {
    if (std::exchange(shared, priority.shared) != priority.shared) next = {};
    rung.place.above_reservation = next.above_reservation;
    next.above_reservation = next.above_reservation || rung.reserved > 0;
  }
  for (auto& [priority, rung] : std::views::reverse(rungs_)) {
    if (std::exchange(shared, priority.shared) != priority.shared) next = {};
    rung.place.behind = next.behind;
    next.behind = std::max(next.behind, rung.newest);
  }
}

}  // namespace berth::core
