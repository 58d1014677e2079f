#pragma once

#include <compare>
#include <cstdint>
#include <map>

#include "core/model/ids.hpp"

namespace berth::core {

/// The higher goes first.
struct Priority {
  std::int32_t shared = 0;  ///< What counts against the other users of the queue.
  std::int32_t own = 0;     ///< What the job asked for, which orders its user's jobs.

  auto operator<=>(const Priority&) const = default;
  Priority operator-() const { return {-shared, -own}; }

  /// Between two jobs of one queue.
  [[nodiscard]] bool beats(const Priority& other, bool same_user) const {
    return same_user ? *this > other : shared > other.shared;
  }
};

/// The priorities with which one user's jobs wait in one queue. A job goes behind its user's more
/// urgent ones by counting as no older than they are. So none gains a place among other users'
/// jobs.
class UserPriorities {
 public:
  /// What the levels with the same shared priority mean for the jobs on one of them.
  struct Place {
    JobId behind{};                  ///< The newest job that has come to a higher level.
    bool above_reservation = false;  ///< A job on a lower level has a reservation.
  };

  void add(const Priority& priority, JobId job, bool reserved);
  void remove(const Priority& priority, bool reserved);

  [[nodiscard]] Place place_of(const Priority& priority) const {
    if (levels_.size() == 1) return {};
    const auto level = levels_.find(priority);
    return level == levels_.end() ? Place() : level->second.place;
  }

 private:
  struct Level {
    std::uint64_t waiting = 0;
    std::uint64_t reserved = 0;
    JobId newest{};
    Place place;
  };

  void find_places();

  std::map<Priority, Level> levels_;
};

}  // namespace berth::core
