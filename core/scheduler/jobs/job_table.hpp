#pragma once

#include <map>
#include <set>
#include <string>

#include "base/indexed_map.hpp"
#include "core/scheduler/jobs/job.hpp"

namespace berth::core {

/// The unfinished jobs, with indexes that always agree with them. Once it is loaded, only the
/// JobEditor changes it.
class JobTable {
 public:
  using Jobs = IndexedMap<JobId, Job>;
  using PriorityCounts = std::map<Priority, std::uint64_t>;

  /// What one user's unfinished jobs take of the scheduler.
  struct Footprint {
    std::uint64_t jobs = 0;
    std::size_t bytes = 0;  ///< Of their descriptions, and of the commands that wait in pools.

    bool operator==(const Footprint&) const = default;
  };

  [[nodiscard]] const Jobs& all() const { return jobs_; }
  [[nodiscard]] bool contains(JobId id) const { return jobs_.contains(id); }
  [[nodiscard]] const Job& at(JobId id) const { return jobs_.at(id); }
  [[nodiscard]] const Job* find(JobId id) const;

  /// Null unless the container is an open attempt that was assigned to this node.
  [[nodiscard]] const pb::Attempt* open_attempt_on(const std::string& node, ContainerId id) const;

  [[nodiscard]] Footprint footprint_of(const std::string& user) const;
  /// How many jobs of each queue have each priority.
  [[nodiscard]] const std::map<std::string, PriorityCounts>& priorities() const {
    return priorities_;
  }
  /// The jobs that have asked for a priority above 0.
  [[nodiscard]] const std::set<JobId>& urgent() const { return urgent_; }
  /// The pools that still take tasks, and the uptime at which each last changed.
  [[nodiscard]] const std::map<JobId, Duration>& open_pools() const { return open_pools_; }
  /// The jobs that were submitted with a reader, and the uptime at which each was added.
  [[nodiscard]] const std::map<JobId, Duration>& attached() const { return attached_; }
  /// The jobs whose tasks have ports, by their `dns_name_of`.
  [[nodiscard]] const std::map<std::string, std::set<JobId>>& by_dns_name() const {
    return by_dns_name_;
  }

  void add(Job job, Duration uptime);
  void remove(JobId id);
  void set_priority(JobId id, Priority priority);

  Job& edit(JobId id) { return jobs_.at(id); }
  /// Brings the indexes up to date with an edit, which can only have changed those of a pool.
  void reindex(const Job& job, Duration uptime);

 private:
  void count_priority(const Job& job);
  void uncount_priority(const Job& job);

  Jobs jobs_;
  std::map<std::string, Footprint> footprints_;
  std::map<JobId, std::size_t> pool_bytes_;  // What the footprints include of each pool's commands.
  std::map<std::string, PriorityCounts> priorities_;
  std::set<JobId> urgent_;
  std::map<JobId, Duration> open_pools_;
  std::map<JobId, Duration> attached_;
  std::map<std::string, std::set<JobId>> by_dns_name_;
};

/// "JOB.USER", or nothing for a job whose tasks have no ports.
std::string dns_name_of(const Job& job);

}  // namespace berth::core
