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
class Ladder {
 public:
  /// What the rungs with the same shared priority mean for the jobs on one of them.
  struct Place {
    JobId behind{};                  ///< The newest job that has come to a higher rung.
    bool above_reservation = false;  ///< A job on a lower rung has a reservation.
  };

  void add(const Priority& priority, JobId job, bool reserved);
  void remove(const Priority& priority, bool reserved);

  [[nodiscard]] Place place_of(const Priority& priority) const {
    if (rungs_.size() == 1) return {};
    const auto rung = rungs_.find(priority);
    return rung == rungs_.end() ? Place() : rung->second.place;
  }

 private:
  struct Rung {
    std::uint64_t waiting = 0;
    std::uint64_t reserved = 0;
    JobId newest{};
    Place place;
  };

  void find_places();

  std::map<Priority, Rung> rungs_;
};

}  // namespace berth::core
