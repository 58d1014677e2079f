#pragma once

// Turns the records of a backup, or those salvaged from a damaged store, into a store that a
// scheduler can safely start from although the cluster has moved on without it.

#include <string>
#include <vector>

#include "base/failure.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// New ids skip this many, and more for each millisecond since the records were written. So none
/// is used twice unless the cluster has since averaged over 10,000 submissions a second.
inline constexpr std::uint64_t kIdsSkipped = 1'000'000;
inline constexpr std::int64_t kIdsPerMs = 10;

struct RestorePlan {
  std::vector<pb::Record> records;  ///< The whole of the new store.
  std::int64_t as_of = 0;           ///< When the given records were written; 0 if that is unknown.
  std::uint64_t first_new_id = 0;
  std::uint64_t finished_jobs = 0;
  std::vector<std::uint64_t> quarantined;  ///< The unfinished jobs, which may have run meanwhile.
  std::vector<std::string> losses;         ///< What the given records show to be missing.
};

/// What to assume of a job whose status record is lost, if no other record tells whether it has
/// ended. A job that may have ended becomes lost, so that it cannot run a second time.
enum class WithoutStatus : bool { may_have_ended, unfinished };

/// `replaced` is as much as is known of the store that is being replaced, and may be empty. Fails
/// if the cluster's id is unknown, or if the two are of different clusters.
Expected<RestorePlan> plan_restore(std::vector<pb::Record> records,
                                   const pb::ClusterRecord& replaced, std::int64_t now_wall_ms,
                                   WithoutStatus without_status = WithoutStatus::may_have_ended);

}  // namespace berth::core
