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
  QueueRank queue;
  std::int32_t minus_priority = 0;  ///< The shared one.
  double user_share = 0;
  JobId age{};  ///< Its own id, or that of a newer job which it goes behind; see UserPriorities.
  std::int32_t minus_own_priority = 0;
  ClaimantId id;

  auto operator<=>(const Rank&) const = default;
  [[nodiscard]] Priority priority() const { return {-minus_priority, -minus_own_priority}; }
};

/// The groups that wait with equal claims. When the first does not fit, none behind it does, so the
/// work of an event grows with the number of classes, however many jobs wait.
struct PendingClass {
  using Position = std::pair<Priority, ClaimantId>;  ///< Minus the priority, and the group.

  struct Entry {
    std::uint32_t waiting = 0;   ///< How many times it makes the claim.
    std::uint32_t reserved = 0;  ///< How many of those have a reservation.

    bool operator==(const Entry&) const = default;
  };

  using Entries = std::map<Position, Entry>;

  Claim claim;
  Entries entries;

  // These point to what the class shares with others. The WaitQueue and the Shares keep it current.
  const std::string* shape = nullptr;
  const Tally<QueueRank>* queue_rank = nullptr;
  const Tally<double>* user_share = nullptr;
  const std::multiset<std::int32_t>* reserved_priorities = nullptr;  ///< Those of its queue.
  UserPriorities* user_priorities = nullptr;

  // These remember searches that have failed, so that they are not repeated in vain.
  /// It fitted nowhere when last tried, so only nodes that have gained room since can help.
  bool blocked = false;
  /// The Reserver's version in which no room could be reserved for it.
  std::uint64_t unreservable_in = 0;
  /// The uptime at which it may look for victims again.
  Duration preempts_from{0};
  /// What `could_ever_start` found, and in which version of the nodes.
  mutable Expected<> feasibility;
  mutable std::uint64_t feasibility_version = 0;

  /// Reservations do not count against a job that has one, or that could take one over.
  [[nodiscard]] const QueueRank& queue_rank_of(const Position& position, bool reserved) const {
    return queue_rank->of(reserved || could_take_over(-position.first));
  }
  [[nodiscard]] bool could_take_over(const Priority& priority) const {
    return !reserved_priorities->empty() && (priority.shared > *reserved_priorities->begin() ||
                                             user_priorities->place_of(priority).above_reservation);
  }
  [[nodiscard]] Rank rank_of(const Position& position, bool reserved = false) const {
    const auto& [minus_priority, id] = position;
    const UserPriorities::Place place = user_priorities->place_of(-minus_priority);
    return {queue_rank_of(position, reserved),
            minus_priority.shared,
            user_share->of(reserved || place.above_reservation),
            std::max(id.job, place.behind),
            minus_priority.own,
            id};
  }
  /// These two describe its first group. There must be one.
  [[nodiscard]] bool is_reserved() const { return entries.begin()->second.reserved > 0; }
  [[nodiscard]] Rank rank() const { return rank_of(entries.begin()->first, is_reserved()); }
  [[nodiscard]] std::optional<Rank> first_unreserved() const;
};

/// The waiting groups, each in the class of its claim.
class WaitQueue {
 public:
  using Classes = IndexedMap<std::string, PendingClass>;

  /// Puts the group in the claim's class, or updates it there.
  void set(ClaimantId id, Priority priority, Claim claim, PendingClass::Entry entry,
           Shares& shares);
  void remove(ClaimantId id);
  /// Follows a change of the settings, which decide how each class is ranked.
  void on_settings(Shares& shares);

  [[nodiscard]] const PendingClass* class_of(ClaimantId id) const;

  /// A class that has become empty stays until `sweep`, so that pointers to it stay valid.
  Classes& classes() { return classes_; }
  [[nodiscard]] const Classes& classes() const { return classes_; }
  std::vector<PendingClass*> all_classes();
  void sweep();

  /// The classes that have a new first group, or whose claim has changed, since the last call.
  std::vector<PendingClass*> take_fresh();
  /// Changes with every `set` and `remove`.
  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] bool has_fresh() const { return !fresh_.empty(); }

 private:
  struct ClaimantHash {
    std::size_t operator()(ClaimantId id) const noexcept {
      constexpr std::size_t kPrime = 1'000'003;
      return (number(id.job) * kPrime) + id.claimant.hash();
    }
  };

  Classes classes_;
  std::unordered_map<ClaimantId, std::pair<Classes::iterator, PendingClass::Entries::iterator>,
                     ClaimantHash>
      places_;
  std::map<std::string, std::size_t> classes_by_shape_;
  std::map<Account, UserPriorities>
      user_priorities_;  // Nothing is erased, since classes point into it.
  std::set<std::string> fresh_;
  std::set<std::string> emptied_;
  std::uint64_t version_ = 0;
};

/// Gives out classes from the best rank on, although ranks worsen as room is given out.
class RankOrder {
 public:
  void add(PendingClass& pending);

  /// Null when there are no more.
  PendingClass* next();

 private:
  using Ranked = std::pair<Rank, PendingClass*>;  // The queue's part of the rank is left out, since
                                                  // it is the key.

  std::map<const QueueRank*, std::priority_queue<Ranked, std::vector<Ranked>, std::greater<>>>
      by_queue_;
};

}  // namespace berth::core
