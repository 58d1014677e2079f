#pragma once

#include <map>
#include <optional>
#include <queue>
#include <string>
#include <unordered_map>

#include "core/indexed_map.hpp"
#include "core/scheduler/shares.hpp"

namespace berth::core {

/// The order in which waiting work gets room; the lower goes first.
struct Rank {
  Standing queue;
  std::int32_t minus_priority = 0;
  double user_share = 0;
  GroupId id;

  auto operator<=>(const Rank&) const = default;
};

/// The groups that wait with equal claims. When the first does not fit nothing behind it does, so
/// the work of an event grows with the number of lines, however many jobs wait.
struct Line {
  using Position = std::pair<std::int32_t, GroupId>;  ///< Minus the priority, and the group.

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
  const std::multiset<std::int32_t>* reserved_priorities = nullptr;  ///< In its queue.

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
    return standing->of(reserved || (!reserved_priorities->empty() &&
                                     -position.first > *reserved_priorities->begin()));
  }
  [[nodiscard]] Rank rank_of(const Position& position, bool reserved = false) const {
    return {standing_of(position, reserved), position.first, user_share->of(reserved),
            position.second};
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
  void set(GroupId id, std::int32_t priority, Claim claim, Line::Entry entry, Shares& shares);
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
