#pragma once

#include <map>
#include <optional>
#include <queue>
#include <string>
#include <unordered_map>

#include "base/indexed_map.hpp"
#include "core/scheduler/queues/priority.hpp"
#include "core/scheduler/queues/shares.hpp"

namespace berth::core {

/// The order in which waiting work gets room; the lower goes first.
struct Rank {
  Standing queue;
  std::int32_t minus_priority = 0;  ///< The shared one.
  double user_share = 0;
  JobId age{};  ///< Its own id, or that of a newer job which it goes behind; see Ladder.
  std::int32_t minus_own_priority = 0;
  GroupId id;

  auto operator<=>(const Rank&) const = default;
  [[nodiscard]] Priority priority() const { return {-minus_priority, -minus_own_priority}; }
};

/// The groups that wait with equal claims. When the first does not fit nothing behind it does, so
/// the work of an event grows with the number of lines, however many jobs wait.
struct Line {
  using Position = std::pair<Priority, GroupId>;  ///< Minus the priority, and the group.

  struct Entry {
    std::uint32_t waiting = 0;   ///< How many times it makes the claim.
    std::uint32_t reserved = 0;  ///< How many of those have a reservation.
  };

  using Entries = std::map<Position, Entry>;

  Claim claim;
  const std::string* shape = nullptr;  ///< The claim's. Lines of one shape share it.
  Entries entries;
  const Rating<Standing>* standing = nullptr;
  const Rating<double>* user_share = nullptr;
  const std::multiset<std::int32_t>* reserved_priorities =
      nullptr;               ///< The shared ones, in its queue.
  Ladder* ladder = nullptr;  ///< Its account's.

  /// It fitted nowhere when last tried, so only nodes that have gained room since can help.
  bool blocked = false;
  /// The versions of the cluster in which it was found that no room can be reserved for it, and in
  /// which `never` was worked out.
  std::uint64_t unreservable_in = 0;
  Duration preempts_from{0};  ///< After a search for victims has failed.
  mutable std::uint64_t judged_in = 0;
  mutable std::string never;

  /// Reservations do not count against a job that has one, or that could take one over.
  [[nodiscard]] const Standing& standing_of(const Position& position, bool reserved) const {
    return standing->of(reserved || could_take_over(-position.first));
  }
  [[nodiscard]] bool could_take_over(const Priority& priority) const {
    return !reserved_priorities->empty() && (priority.shared > *reserved_priorities->begin() ||
                                             ladder->place_of(priority).above_reservation);
  }
  [[nodiscard]] Rank rank_of(const Position& position, bool reserved = false) const {
    const auto& [minus_priority, id] = position;
    const Ladder::Place place = ladder->place_of(-minus_priority);
    return {standing_of(position, reserved),
            minus_priority.shared,
            user_share->of(reserved || place.above_reservation),
            std::max(id.job, place.behind),
            minus_priority.own,
            id};
  }
  /// These two are the first one's. The line must not be empty.
  [[nodiscard]] bool is_reserved() const { return entries.begin()->second.reserved > 0; }
  [[nodiscard]] Rank rank() const { return rank_of(entries.begin()->first, is_reserved()); }
  [[nodiscard]] std::optional<Rank> first_unreserved() const;
};

class WaitQueue {
 public:
  using Lines = IndexedMap<std::string, Line>;

  /// Puts the group in the claim's line, or updates it there.
  void set(GroupId id, Priority priority, Claim claim, Line::Entry entry, Shares& shares);
  void remove(GroupId id);

  [[nodiscard]] const Line* line_of(GroupId id) const;

  /// A line that has become empty stays until `sweep`, so that pointers to it stay valid.
  Lines& lines() { return lines_; }
  [[nodiscard]] const Lines& lines() const { return lines_; }
  std::vector<Line*> all_lines();
  void sweep();

  /// The lines that have a new first group, or whose claim has changed, since the last call.
  std::vector<Line*> take_fresh();
  /// Changes with every `set` and `remove`.
  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] bool has_fresh() const { return !fresh_.empty(); }

 private:
  struct GroupHash {
    std::size_t operator()(GroupId id) const noexcept {
      return std::hash<ContainerId>()({id.job, {id.group}});
    }
  };

  Lines lines_;
  std::unordered_map<GroupId, std::pair<Lines::iterator, Line::Entries::iterator>, GroupHash>
      places_;
  std::map<std::string, std::size_t> lines_by_shape_;
  std::map<Account, Ladder> ladders_;  // Nothing is erased, since lines point into it.
  std::set<std::string> fresh_;
  std::set<std::string> emptied_;
  std::uint64_t version_ = 0;
};

/// Hands out lines by rank, although ranks rise as room is given out.
class Turns {
 public:
  void add(Line& line);

  /// Null when there are no more.
  Line* next();

 private:
  using Turn = std::pair<Rank, Line*>;  // Without the standing, which is the key.

  std::map<const Standing*, std::priority_queue<Turn, std::vector<Turn>, std::greater<>>> lanes_;
};

}  // namespace berth::core
