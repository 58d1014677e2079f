#pragma once

#include <set>

#include "tools/berth-sim/faults/scheduler_process.hpp"

namespace berth::sim {

/// The users and the admin of a simulated cluster.
class Clients {
 public:
  Clients(World& world, SchedulerProcess& scheduler) : world_(world), scheduler_(scheduler) {}

  /// Makes up a job, and repeats its submission until it is acknowledged.
  void submit();
  [[nodiscard]] bool all_acknowledged() const { return unanswered_.empty(); }

  /// Returns whether there was a job to cancel.
  bool cancel();
  /// An empty `device` is the whole node.
  void drain(const std::string& node, const std::string& device, bool resume = false);
  /// Lifts every drain, and releases every job that a restore holds.
  void resume_and_release_all();

 private:
  void describe_array(pb::JobSpec& spec);
  void describe_stages(pb::JobSpec& spec);
  void submit_until_answered(const pb::Envelope& submission);
  /// Asks for the job `times` times at short intervals. The last request waits for its end.
  void watch(const core::Caller& user, std::uint64_t job, std::uint32_t times);

  World& world_;
  SchedulerProcess& scheduler_;
  std::uint32_t requests_ = 0;
  std::set<std::string> unanswered_;
};

}  // namespace berth::sim
