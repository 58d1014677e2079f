#pragma once

// What the operator decides. All of it can change while the scheduler runs.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/small_map.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {

/// The one queue of a cluster that configures none.
inline constexpr const char* kDefaultQueue = "default";

struct Portion {
  std::int64_t amount = 0;
  bool of_cluster = false;  ///< `amount` is in ten-thousandths of what all nodes have.
};

/// By resource. The empty name stands for all that are not named.
using Portions = SmallMap<Portion>;

struct QueueSettings {
  std::string name;
  Portions guarantee;
  Portions ceiling;
  Portions user_limit;
  std::uint32_t weight = 1;                    ///< For what is borrowed.
  std::optional<std::set<std::string>> users;  ///< Names or uids. Unset: everyone.
  std::vector<std::string> groups;             ///< Their members may submit, besides `users`.
  /// Setting it lets priorities count against other users.
  std::optional<std::int32_t> max_priority;
  bool preemptible = true;
};

struct CountedResource {
  std::string unit;  ///< Of a bare number.
  std::int64_t minimum = 0;
  std::optional<std::int64_t> maximum;
  std::optional<std::int64_t> total;  ///< Set for one that belongs to the cluster, not to nodes.
};

struct PreemptionSettings {
  bool enabled = false;
  bool by_priority = true;  ///< Within a queue. Otherwise only guarantees are taken back.
  Duration grace = std::chrono::seconds(30);
  /// The operator has asked for `by_priority`, so in every queue priorities count against other
  /// users.
  bool grants_priority = false;
};

struct SharingSettings {
  std::vector<QueueSettings> queues;
  std::string default_queue;
  std::map<std::string, CountedResource> resources;
  std::map<std::string, pb::Resources> profiles;
  PreemptionSettings preemption;
  std::size_t max_reservations = 16;
  std::map<std::string, std::string> images;  ///< By framework, for roles that name none.
  IndexRange ports{20'000, 12'000};  ///< Below those that Linux gives to outgoing connections.
  std::string domain = "berth";
};

struct SchedulerSettings {
  /// How much of this process's uptime a node may be silent before its work is given up.
  Duration lost_after = std::chrono::minutes(10);
  /// The unfinished jobs that one user may have.
  std::uint64_t max_pending_jobs = 100'000;
  SharingSettings sharing;
  /// What a user's unfinished jobs may take up together: their descriptions, the commands that wait
  /// in pools, and the user's requests that wait for jobs.
  std::size_t max_pending_bytes = 2048 * kMiB;
};

}  // namespace berth::core
