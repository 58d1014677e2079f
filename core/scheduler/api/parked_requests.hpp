#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/scheduler/api/queries.hpp"

namespace berth::core {

/// What of a user's `max_pending_bytes` the requests that wait for jobs may take.
inline constexpr std::size_t kMaxParkedBytes = 256 * kMiB;

/// The requests that wait for a job to change. Those of one user never take more than
/// kMaxParkedBytes, and none outlasts its connection.
class ParkedRequests {
 public:
  struct Parked {
    Query query;
    std::size_t bytes = 0;
  };

  /// Leaves the query with the caller if it fails.
  Expected<> park(Query& query, JobId id);

  std::vector<Query> take(JobId id);
  void drop_those_of(ConnectionId connection);

  [[nodiscard]] std::span<const Parked> on(JobId id) const;
  [[nodiscard]] bool has_any_of(ConnectionId connection) const {
    return awaited_.contains(connection);
  }
  [[nodiscard]] std::size_t bytes_of(const std::string& user) const;

 private:
  void uncount(const Parked& parked);

  std::map<JobId, std::vector<Parked>> parked_;
  std::unordered_map<ConnectionId, std::set<JobId>> awaited_;
  std::map<std::string, std::size_t> bytes_by_user_;
};

}  // namespace berth::core
