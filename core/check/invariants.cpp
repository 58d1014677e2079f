#include "core/check/invariants.hpp"

#include <fmt/format.h>

#include <map>
#include <set>
#include <utility>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

struct Tally {
  std::map<std::pair<std::string, std::string>, std::int64_t> shares;  // By node and device.
  std::map<std::uint64_t, std::map<pb::State, std::uint32_t>> task_states;
  std::uint64_t last_job_id = 0;
  std::vector<std::string> violations;

  std::map<HolderId, std::map<std::string, std::int64_t>> left_in_executors;  // By device.

  std::set<std::pair<std::string, HolderId>> present;                       // By node.
  std::map<std::pair<std::string, HolderId>, const pb::Assignment*> peers;  // Likewise.

  void hold(const std::string& node, const pb::Assignment& assignment) {
    present.emplace(node, holder_id_of(assignment));
    for (const auto& peer : assignment.peers()) peers.try_emplace({node, id_of(peer)}, &peer);
    const auto executor = left_in_executors.find(holder_id_of(assignment.executor()));
    for (const auto& device : assignment.devices()) {
      if (executor == left_in_executors.end()) {
        shares[{node, device.id()}] += device.share();
        continue;
      }
      std::int64_t& left = executor->second[device.id()];
      left -= device.share();
      if (left < 0)
        violations.push_back(fmt::format("container {} has more of {} than its executor has left",
                                         to_string(id_of(assignment)), device.id()));
    }
  }

  /// A task that has ended still holds the devices that its peers may open.
  void hold_for_absent_peers() {
    for (const auto& [place, peer] : std::exchange(peers, {})) {
      if (!present.contains(place)) hold(place.first, *peer);
    }
  }

  void add(const pb::Slot& executor) {
    hold(executor.node(), executor.assignment());
    auto& left = left_in_executors[holder_id_of(executor.assignment())];
    for (const auto& device : executor.assignment().devices()) left[device.id()] = device.share();
  }

  void add(const pb::Task& task) {
    ++task_states[task.job()][task.state()];
    int open = 0;
    for (const auto& attempt : task.attempts()) {
      if (attempt.has_result()) continue;
      ++open;
      hold(attempt.node(), attempt.assignment());
    }
    if (open > (is_finished(task.state()) ? 0 : 1)) {
      violations.push_back(fmt::format("task {} of job {} is {} with {} open attempts",
                                       task.index(), task.job(), state_name(task.state()), open));
    }
  }

  void check(const pb::JobStatus& job) {
    if (job.id() > last_job_id) {
      violations.push_back(fmt::format("job {} is above the last id issued", job.id()));
    }
    if (job.tasks_missing()) return;
    auto& tasks = task_states[job.id()];
    if (job.running() != tasks[pb::RUNNING] || job.succeeded() != tasks[pb::SUCCEEDED] ||
        job.failed() != tasks[pb::FAILED] || job.lost() != tasks[pb::LOST]) {
      violations.push_back(fmt::format("the counts of job {} disagree with its tasks", job.id()));
    }
  }
};

}  // namespace

std::vector<std::string> find_violations(std::span<const pb::Record> records) {
  Tally tally;
  for (const auto& record : records) {
    if (record.has_executor()) tally.add(record.executor().slot());
  }
  for (const auto& record : records) {
    if (record.has_cluster()) tally.last_job_id = record.cluster().last_job_id();
    if (record.has_task()) tally.add(record.task());
    if (record.has_container() && !record.container().has_result()) {
      tally.hold("this node", record.container().assignment());
    }
  }
  tally.hold_for_absent_peers();
  for (const auto& record : records) {
    if (record.has_job_status()) tally.check(record.job_status());
  }
  for (const auto& [device, share] : tally.shares) {
    if (share <= kWhole) continue;
    tally.violations.push_back(fmt::format("device {} on {} is held {} times over", device.second,
                                           device.first, format_amount(share)));
  }
  return tally.violations;
}

}  // namespace berth::core
