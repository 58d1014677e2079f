#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/model/step.hpp"

namespace berth::state {

/// The jobs of which the scheduler knows more than its store. Any other can be shown from the store
/// at once, however many commits wait. Each change to a job writes its status.
class UnsyncedJobs {
 public:
  void on_step(const core::Writes& writes) {
    for (const core::Write& write : writes) {
      if (write.record.has_job_status()) waiting_.push_back(write.record.job_status().id());
    }
  }

  /// The writes of all steps so far are handed to the store. The commit before has been synced.
  void on_commit() { syncing_ = std::exchange(waiting_, {}); }
  void on_synced() { syncing_.clear(); }

  [[nodiscard]] bool contains(core::JobId job) const {
    return std::ranges::count(waiting_, number(job)) + std::ranges::count(syncing_, number(job)) >
           0;
  }

 private:
  std::vector<std::uint64_t> waiting_;
  std::vector<std::uint64_t> syncing_;
};

}  // namespace berth::state
