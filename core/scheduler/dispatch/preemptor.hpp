#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/scheduler/dispatch/reserver.hpp"
#include "core/scheduler/lifecycle/job_editor.hpp"

namespace berth::core {

/// Stops running work for claims that have a better right to its room. Nothing is stopped unless
/// that makes a claim fit, and the room is then reserved, so nothing is stopped twice for it.
class Preemptor {
 public:
  Preemptor(Transaction& txn, const ClusterView& view, JobEditor& editor, Allocator& allocator,
            Reserver& reserver, NodeSearch& search)
      : txn_(txn),
        view_(view),
        editor_(editor),
        allocator_(allocator),
        reserver_(reserver),
        search_(search) {}

  /// For those of the classes that have found no room, in the order of their ranks.
  void preempt(const std::vector<PendingClass*>& classes);

 private:
  [[nodiscard]] std::optional<Rank> first_unserved(const PendingClass& pending) const;
  bool preempt_for(const Claim& claim, const Rank& rank, std::size_t& searches);
  void evict(HolderId id, const EndReason& reason);

  Transaction& txn_;
  const ClusterView& view_;
  JobEditor& editor_;
  Allocator& allocator_;
  Reserver& reserver_;
  NodeSearch& search_;
};

}  // namespace berth::core
