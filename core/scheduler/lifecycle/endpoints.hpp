#pragma once

#include <string>
#include <vector>

#include "core/scheduler/cluster_state.hpp"
#include "core/scheduler/jobs/job_table.hpp"
#include "core/scheduler/nodes/node_sessions.hpp"

namespace berth::core {

/// Gives the tasks that listen their hosts and ports, and finds them by name. No two containers on
/// a node get the same port while the range has another.
class Endpoints {
 public:
  Endpoints(const Transaction& txn, const ClusterState& cluster, const JobTable& jobs,
            const NodeTable& nodes, const NodeSessions& sessions)
      : txn_(txn), cluster_(cluster), jobs_(jobs), nodes_(nodes), sessions_(sessions) {}

  void add_addresses(const Job& job, Plan& plan);

  /// Of one user's unfinished jobs with one name, the oldest has it. Each also goes by its id.
  [[nodiscard]] std::vector<pb::Endpoint> of(const Job& job) const;
  [[nodiscard]] pb::EndpointList list(const Caller& caller, const pb::ListEndpoints& request) const;

 private:
  std::uint32_t next_port(const NodeEntry& node);
  /// `name` is "JOB.USER", with the job's name or id.
  [[nodiscard]] std::optional<JobId> job_named(const std::string& name) const;

  const Transaction& txn_;
  const ClusterState& cluster_;
  const JobTable& jobs_;
  const NodeTable& nodes_;
  const NodeSessions& sessions_;
  std::uint64_t ports_given_ = 0;
};

}  // namespace berth::core
