#include "tools/berth/views.hpp"

#include "core/job_spec.hpp"
#include "native/process.hpp"

namespace berth::tools {

core::Capacity capacity_of(const pb::NodeView& node) {
  core::Capacity capacity;
  capacity.set_status(node.status());
  for (const auto& executor : node.executors()) capacity.hold(executor);
  for (const auto& assignment : node.assignments()) capacity.hold(assignment);
  return capacity;
}

std::vector<Owner> owners_of(const pb::NodeView& node, const pb::Device& device) {
  std::vector<Owner> owners;
  for (const auto* holders : {&node.executors(), &node.assignments()}) {
    for (const auto& assignment : *holders) {
      for (const auto& held : assignment.devices()) {
        if (held.id() == device.id()) owners.push_back({&assignment, held.share()});
      }
    }
  }
  return owners;
}

std::string reason_of(const pb::JobStatus& status) {
  if (status.expected_at() == 0) return status.reason();
  // "YYYY-MM-DD HH:MM", rounded up, and without the date if that is today's.
  constexpr std::size_t kDate = 11;
  const std::string time = local_time(status.expected_at() + 59'999).substr(0, kDate + 5);
  const bool today = time.starts_with(local_time(native::wall_clock_ms()).substr(0, kDate));
  return fmt::format("{}, expected {}", status.reason(), time.substr(today ? kDate : 0));
}

std::string reason_of(const pb::JobView& job) {
  std::string reason = reason_of(job.status());
  if (core::is_finished(job.status().state())) return reason;
  for (const auto& task : job.tasks()) {
    if (core::is_finished(task.state()) || task.reason().empty() || task.reason() == reason ||
        task.reason().starts_with("starting"))
      continue;
    return reason.empty() ? task.reason() : fmt::format("{}; {}", reason, task.reason());
  }
  return reason;
}

const pb::DrainOrder* drain_of(const pb::NodeView& node, const std::string& device) {
  const auto found = std::ranges::find(node.drains(), device, &pb::DrainOrder::device);
  return found == node.drains().end() ? nullptr : &*found;
}

bool takes_work(const pb::NodeView& node) {
  return node.online() && drain_of(node, "") == nullptr;
}

std::string node_state(const pb::NodeView& node) {
  if (!node.online()) return "offline";
  if (!takes_work(node)) return node.assignments().empty() ? "drained" : "draining";
  return node.status().discovering() ? "starting" : "online";
}

std::map<std::string, DeviceCount> count_devices(const core::Capacity& capacity) {
  std::map<std::string, DeviceCount> counts;
  for (const auto& device : capacity.status().devices()) {
    auto& count = counts[device.kind()];
    count.total += core::kWhole;
    count.free += capacity.free_share(device);
    count.stand_ins = count.stand_ins || device.stand_in();
  }
  return counts;
}

}  // namespace berth::tools
