#pragma once

#include <vector>

#include "core/scheduler/dispatch/freed_nodes.hpp"
#include "core/scheduler/dispatch/placer.hpp"
#include "core/scheduler/dispatch/preemptor.hpp"
#include "core/scheduler/lifecycle/attempts.hpp"

namespace berth::core {

/// Runs scheduling passes, which hand out room in the order of the ranks. Work passes a
/// better-ranked job only where that cannot starve it: the Reserver sees to that for room on nodes,
/// and the LimitOrder for limits. Once no pass is due, nothing that waits could start.
class Dispatcher {
 public:
  Dispatcher(Transaction& txn, const ClusterView& view, WaitQueue& queue, JobEditor& editor,
             Allocator& allocator, Backlog& backlog, Attempts& attempts, const Placer& placer,
             const LimitOrder& limits, Reserver& reserver, Preemptor& preemptor)
      : agenda_(txn.agenda()),
        view_(view),
        queue_(queue),
        editor_(editor),
        allocator_(allocator),
        backlog_(backlog),
        attempts_(attempts),
        placer_(placer),
        limits_(limits),
        reserver_(reserver),
        preemptor_(preemptor) {}

  [[nodiscard]] bool is_pass_due() const {
    return agenda_.tries_all || agenda_.preempts_for_all || queue_.has_fresh();
  }
  void run_pass();

 private:
  struct Pass {
    FreedNodes freed;
    /// Whether `skipped` has every class that ranks before the one in hand. That is so if the pass
    /// has all classes and each queue has one priority. With several, a new reservation can reorder
    /// the classes.
    bool skipped_is_complete = false;
    RankOrder order;
    std::vector<PendingClass*> skipped;  ///< Those whose turn has gone by without a start.
  };

  void start_reserved();
  [[nodiscard]] bool is_spoilt(const Reservation& reservation, const Claim& claim) const;
  [[nodiscard]] bool is_free(const Reservation& reservation) const;
  [[nodiscard]] bool would_take_over(const PendingClass& pending,
                                     const Reservation& reservation) const;

  bool serve_in_order(Pass& pass);
  [[nodiscard]] bool freed_room_is_unclaimed() const;
  bool serve(PendingClass& pending, const Pass& pass);
  void start(ClaimantId id, const FoundRoom& found);

  Agenda& agenda_;
  const ClusterView& view_;
  WaitQueue& queue_;
  JobEditor& editor_;
  Allocator& allocator_;
  Backlog& backlog_;
  Attempts& attempts_;
  const Placer& placer_;
  const LimitOrder& limits_;
  Reserver& reserver_;
  Preemptor& preemptor_;
};

}  // namespace berth::core
