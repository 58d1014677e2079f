#pragma once

#include <map>
#include <optional>

#include "core/scheduler/dispatch/limit_order.hpp"
#include "core/scheduler/explain/shortages.hpp"
#include "core/scheduler/explain/wait_reason.hpp"
#include "core/scheduler/lifecycle/given_up.hpp"
#include "core/scheduler/nodes/node_sessions.hpp"

namespace berth::core {

/// Finds out why unfinished jobs wait, and changes no decision. It serves one request, and
/// remembers for that long what holds for many jobs.
class Explainer {
 public:
  /// What lasts longer than a request.
  struct Sources {
    const ClusterView& view;
    const NodeSessions& sessions;
    const GivenUpAttempts& given_up;
    const LimitOrder& limits;
    Shortages& shortages;
  };

  explicit Explainer(const Sources& sources) : view_(sources.view), sources_(sources) {}

  WaitReason reason_for(const Job& job);

  /// Sets those fields of the job's status that only answers have, as the caller may see them.
  void explain(const Job& job, const Caller& caller, pb::JobStatus& status);

 private:
  [[nodiscard]] std::optional<WaitReason> kept_from_queue(const Job& job) const;
  [[nodiscard]] std::optional<WaitReason> never_starts(const Job& job, int depth) const;
  WaitCause cause_in_queue(const Job& job, ClaimantId id, const PendingClass& pending);
  [[nodiscard]] wait::ReservedForOthers reserved_for_others(const Job& job,
                                                            const Claim& claim) const;
  std::optional<wait::JobAhead> job_ahead(const PendingClass& pending, const Rank& rank);

  const ClusterView& view_;
  const Sources& sources_;
  std::map<const PendingClass*, std::shared_ptr<const Shortage>> shortages_;
  std::size_t nodes_examined_ = 0;
  std::optional<std::map<Rank, const PendingClass*>>
      contenders_;  // Those that no limit holds back.
};

}  // namespace berth::core
