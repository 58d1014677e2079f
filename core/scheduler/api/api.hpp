#pragma once

#include <set>
#include <unordered_map>

#include "core/scheduler/api/request_table.hpp"

namespace berth::core {

/// The clients' way in. No request reaches a handler unless the table of requests has it and its
/// caller has the role that it needs, and each is answered once.
class Api {
 public:
  Api(const ClusterState& cluster, const Handlers& handlers, ParkedRequests& parked)
      : txn_(*handlers.txn), cluster_(cluster), handlers_(handlers), parked_(parked) {}

  void connect(ConnectionId connection, Caller caller) { callers_[connection] = std::move(caller); }
  /// For a connection that has closed, or has become a node's.
  void disconnect(ConnectionId connection);
  /// Null unless the connection is a client's.
  [[nodiscard]] const Caller* caller_on(ConnectionId connection) const;

  void handle(ConnectionId connection, pb::Envelope request);
  /// For a request that has been admitted before, and has waited for the store or for its job.
  void resume(Query query) { type_of(query.request)->handle(handlers_, std::move(query)); }
  void resume_those_on(const std::set<JobId>& changed);

  /// Gives the answers that were to wait for the scheduling pass.
  void answer_after_pass();

 private:
  [[nodiscard]] std::optional<pb::Envelope> admit(Query& query) const;

  Transaction& txn_;
  const ClusterState& cluster_;
  Handlers handlers_;
  ParkedRequests& parked_;
  std::unordered_map<ConnectionId, Caller> callers_;
};

}  // namespace berth::core
