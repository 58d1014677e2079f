#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/scheduler/dispatch/limit_order.hpp"
#include "core/scheduler/dispatch/node_search.hpp"
#include "core/scheduler/dispatch/reserved_room.hpp"
#include "core/scheduler/nodes/node_sessions.hpp"
#include "core/scheduler/queues/backlog.hpp"

namespace berth::core {

/// Decides who gets a reservation. A job gets one when a worse-ranked job is about to take room
/// that it could use, or when it is large and the first in the whole queue. Reserving for any other
/// would take room from jobs with a better right to it. Apart from those that preempt, there are
/// never more than `max_reservations`.
class Reserver {
 public:
  Reserver(Transaction& txn, const ClusterView& view, const NodeSessions& sessions,
           Allocator& allocator, Backlog& backlog, WaitQueue& queue, const LimitOrder& limits,
           NodeSearch& search)
      : txn_(txn),
        view_(view),
        sessions_(sessions),
        allocator_(allocator),
        backlog_(backlog),
        queue_(queue),
        limits_(limits),
        search_(search) {}

  /// Comes before `starting` takes the room of its plan. `others` include all the classes that rank
  /// before it. Returns whether it made a reservation, after which the plan may no longer fit.
  bool reserve_for_passed(const PendingClass& starting, const Plan& plan,
                          const std::vector<PendingClass*>& others);

  /// Comes at the end of a pass.
  void reserve_for_first();

  /// Of the reservations that the vacancy ignored, those on its nodes end.
  void reserve(ClaimantId id, const Vacancy& vacancy, std::span<const std::uint64_t> ignored,
               bool preempting);

  /// Ends the reservations on silent nodes, and has the next pass look at those that time affects.
  void on_tick();

 private:
  bool try_to_reserve(PendingClass& pending, const Rank& rank, const NodeEntry* only);
  [[nodiscard]] bool has_all_reservations() const;
  [[nodiscard]] std::uint64_t version() const;
  [[nodiscard]] std::optional<std::uint64_t> spare_for(const Claim& claim, const Rank& rank) const;
  [[nodiscard]] Serials stalled_for(const PendingClass& pending) const;

  Transaction& txn_;
  const ClusterView& view_;
  const NodeSessions& sessions_;
  Allocator& allocator_;
  Backlog& backlog_;
  WaitQueue& queue_;
  const LimitOrder& limits_;
  NodeSearch& search_;
  // Since the last tick. It is bounded, so that no trade among several users goes on for ever.
  std::size_t taken_from_others_ = 0;
};

}  // namespace berth::core
