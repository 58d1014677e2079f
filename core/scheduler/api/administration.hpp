#pragma once

#include "core/scheduler/dispatch/cluster_view.hpp"
#include "core/scheduler/lifecycle/node_membership.hpp"

namespace berth::core {

/// Carries out admins' changes to the cluster. The table of requests has checked the caller's role.
class Administration {
 public:
  Administration(Transaction& txn, const ClusterView& view, ClusterState& cluster,
                 Allocator& allocator, NodeSessions& sessions, NodeMembership& membership)
      : txn_(txn),
        view_(view),
        cluster_(cluster),
        allocator_(allocator),
        sessions_(sessions),
        membership_(membership) {}

  pb::Envelope drain(const Query& query);
  pb::Envelope label(const Query& query);
  pb::Envelope remove_node(const Query& query);

  /// These two are left to whoever runs the scheduler, since they need its files.
  void back_up(Query query);
  void reload(Query query) { txn_.emit(ReloadSettings{std::move(query)}); }

 private:
  [[nodiscard]] pb::Envelope listing_of(const NodeEntry& node) const;

  Transaction& txn_;
  const ClusterView& view_;
  ClusterState& cluster_;
  Allocator& allocator_;
  NodeSessions& sessions_;
  NodeMembership& membership_;
};

}  // namespace berth::core
