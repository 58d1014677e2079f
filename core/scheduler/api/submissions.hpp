#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/scheduler/api/parked_requests.hpp"
#include "core/scheduler/api/request_keys.hpp"
#include "core/scheduler/dispatch/cluster_view.hpp"
#include "core/scheduler/lifecycle/dependencies.hpp"

namespace berth::core {

/// Accepts or refuses new work: jobs, and tasks for pools. What it refuses changes nothing, and a
/// request that is repeated with its key gets the first one's answer.
class Submissions {
 public:
  Submissions(Transaction& txn, const ClusterView& view, ClusterState& cluster, JobEditor& editor,
              Dependencies& dependencies, RequestKeys& keys, const ParkedRequests& parked,
              Statistics& statistics)
      : txn_(txn),
        view_(view),
        cluster_(cluster),
        editor_(editor),
        dependencies_(dependencies),
        keys_(keys),
        parked_(parked),
        statistics_(statistics) {}

  void submit(Query query);
  /// Answers the accepted submission, once a scheduling pass has shown whether it has to wait.
  void acknowledge();

  void feed(Query query);
  /// Closes the pools that have had nothing to run for their idle limit.
  void close_idle_pools();

 private:
  struct Accepted {
    Query query;
    JobId job{};
    std::vector<std::string> notices;
  };

  [[nodiscard]] bool needs_the_store(const Query& query) const;
  Expected<pb::JobRecord> record_for(const Caller& caller, pb::Submit& request,
                                     std::vector<std::string>& notices) const;
  [[nodiscard]] Expected<> check_job(const Job& job, bool queue_anyway) const;
  [[nodiscard]] Expected<> check_bytes(const std::string& user, std::size_t more) const;
  void accept(Job job, pb::JobRecord record);
  Expected<std::uint32_t> add_tasks(const Job& pool, const pb::Feed& request);

  Transaction& txn_;
  const ClusterView& view_;
  ClusterState& cluster_;
  JobEditor& editor_;
  Dependencies& dependencies_;
  RequestKeys& keys_;
  const ParkedRequests& parked_;
  Statistics& statistics_;
  std::optional<Accepted> unacknowledged_;
};

/// The refusal of whatever would have to be written.
Failure disk_full();

}  // namespace berth::core
