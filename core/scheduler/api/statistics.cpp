#include "core/scheduler/api/statistics.hpp"

#include <algorithm>
#include <cmath>

#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr Duration kSampleInterval = std::chrono::seconds(10);
constexpr std::size_t kSamplesKept = 360;

pb::Histogram histogram(std::initializer_list<double> bounds) {
  pb::Histogram made;
  made.mutable_bounds()->Add(bounds.begin(), bounds.end());
  made.mutable_counts()->Resize(made.bounds_size() + 1, 0);
  return made;
}

void observe(pb::Histogram& histogram, std::int64_t milliseconds) {
  const double seconds = static_cast<double>(std::max<std::int64_t>(0, milliseconds)) / 1000;
  const auto bucket = std::ranges::lower_bound(histogram.bounds(), seconds);
  ++histogram.mutable_counts()->at(static_cast<int>(bucket - histogram.bounds().begin()));
  histogram.set_sum(histogram.sum() + seconds);
}

std::uint8_t percent(double part, double whole) {
  return static_cast<std::uint8_t>(whole > 0 ? std::lround(std::clamp(100 * part / whole, 0., 100.))
                                             : 0);
}

}  // namespace

Statistics::Statistics() {
  *totals_.mutable_start_latency() =
      histogram({0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60});
  *totals_.mutable_queue_wait() = histogram({0.01, 0.1, 1, 10, 60, 300, 1800, 7200, 28800, 86400});
  for (const auto state : {pb::SUCCEEDED, pb::FAILED, pb::CANCELLED, pb::LOST})
    (*totals_.mutable_jobs_ended())[state_name(state)] = 0;
}

void Statistics::note_state(JobId job, pb::State state) {
  if (state == pb::RUNNING) {
    running_.insert(job);
  } else {
    running_.erase(job);
  }
  if (is_finished(state)) ++(*totals_.mutable_jobs_ended())[state_name(state)];
}

void Statistics::note_start(std::int64_t since_assignment_ms) {
  observe(*totals_.mutable_start_latency(), since_assignment_ms);
}

void Statistics::note_first_start(std::int64_t since_submission_ms) {
  observe(*totals_.mutable_queue_wait(), since_submission_ms);
}

pb::Stats Statistics::totals(std::size_t unfinished_jobs) const {
  pb::Stats stats = totals_;
  stats.set_jobs_running(running_.size());
  stats.set_jobs_pending(unfinished_jobs - running_.size());
  return stats;
}

void UsageHistory::sample(const Room& room, const pb::NodeStatus& reported, Now now) {
  if (now.uptime < due_) return;
  due_ = now.uptime + kSampleInterval - Duration(500);  // Heartbeats come a little early or late.
  double usable = 0;
  double free = 0;
  for (const auto& device : room.status().devices()) {
    usable += is_usable(device) ? kWhole : 0;
    free += static_cast<double>(room.free_share(device));
  }
  double busy = 0;
  double measured = 0;
  for (const auto& device : reported.devices()) {
    busy += device.utilization_percent();
    measured += device.has_utilization_percent() ? 100 : 0;
  }
  const auto cpu = static_cast<double>(room.status().cpu());
  if (samples_.size() == kSamplesKept) samples_.erase(samples_.begin());
  samples_.push_back({static_cast<std::uint32_t>(now.wall_ms / 1000),
                      percent(usable - free, usable),
                      percent(cpu - static_cast<double>(room.free_cpu()), cpu),
                      measured > 0 ? std::optional(percent(busy, measured)) : std::nullopt});
}

void UsageHistory::add_to(pb::NodeView& view) const {
  for (const Sample& sample : samples_) {
    pb::UsageSample& shown = *view.add_usage();
    shown.set_at(std::int64_t{sample.at_s} * 1000);
    shown.set_devices_held(sample.devices);
    shown.set_cpu_held(sample.cpu);
    if (sample.utilization) shown.set_utilization(*sample.utilization);
  }
}

}  // namespace berth::core
