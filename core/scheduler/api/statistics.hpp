#pragma once

// Figures for people to watch. They are in memory alone, and decide nothing.

#include <unordered_set>
#include <vector>

#include "core/model/room.hpp"
#include "core/model/step.hpp"

namespace berth::core {

/// Totals since the scheduler's start.
class Statistics {
 public:
  Statistics();

  void note_submitted() { totals_.set_jobs_submitted(totals_.jobs_submitted() + 1); }
  /// A finished state comes once for each job.
  void note_state(JobId job, pb::State state);
  void note_start(std::int64_t since_assignment_ms);
  void note_first_start(std::int64_t since_submission_ms);

  [[nodiscard]] pb::Stats totals(std::size_t unfinished_jobs) const;

 private:
  pb::Stats totals_;
  std::unordered_set<JobId> running_;
};

/// How much of one node was in use, every ten seconds of the last hour.
class UsageHistory {
 public:
  /// Does nothing until the next sample is due. `reported` has the devices' latest readings.
  void sample(const Room& room, const pb::NodeStatus& reported, Now now);
  void add_to(pb::NodeView& view) const;

 private:
  struct Sample {
    std::uint32_t at_s = 0;
    std::uint8_t devices = 0;
    std::uint8_t cpu = 0;
    std::optional<std::uint8_t> utilization;
  };

  std::vector<Sample> samples_;
  Duration due_{0};
};

}  // namespace berth::core
