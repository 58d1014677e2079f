#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "core/model/step.hpp"

namespace berth::state {

/// The jobs of which the scheduler knows more than its store. It relies on every change to a job
/// writing the job's status.
class UnsyncedJobs {
 public:
  /// `batch` is the number of the batch that takes the writes. It never goes down.
  void add(const core::Writes& writes, std::uint64_t batch) {
    for (const core::Write& write : writes) {
      if (write.record.has_job_status())
        changes_.push_back({core::JobId{write.record.job_status().id()}, batch});
    }
  }

  /// Forgets the changes in this batch and in all earlier ones.
  void mark_durable(std::uint64_t batch) {
    while (!changes_.empty() && changes_.front().batch <= batch) changes_.pop_front();
  }

  [[nodiscard]] bool contains(core::JobId job) const {
    return std::ranges::find(changes_, job, &Change::job) != changes_.end();
  }

 private:
  struct Change {
    core::JobId job{};
    std::uint64_t batch = 0;
  };

  std::deque<Change> changes_;
};

}  // namespace berth::state
