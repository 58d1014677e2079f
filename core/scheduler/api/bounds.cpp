#include "core/scheduler/api/bounds.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <set>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "core/model/peers.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// Leaves room to add a length within a file offset.
constexpr std::uint64_t kMaxOffset = std::uint64_t{1} << 62U;
/// For a temperature or a power.
constexpr double kMaxReading = 1e6;

std::int64_t within(std::int64_t value, std::int64_t most) {
  return std::clamp<std::int64_t>(value, 0, most);
}

double reading_within(double value, double least, double most) {
  return std::isnan(value) ? 0 : std::clamp(value, least, most);
}

template <class Items, class Test>
void erase_items(Items& items, Test test) {
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

/// Keeps the first of each name.
template <class Items, class Name>
void erase_repeats(Items& items, Name name) {
  if (items.size() < 2) return;
  std::set<std::string> seen;
  erase_items(items, [&](const auto& item) { return !seen.insert((item.*name)()).second; });
}

/// A node and an assignment name these alike.
template <class Holder>
void bound_amounts(Holder& holder) {
  holder.set_cpu(within(holder.cpu(), kMaxAmount));
  holder.set_memory_bytes(within(holder.memory_bytes(), kMaxBytes));
  erase_repeats(*holder.mutable_counted(), &pb::Count::name);
  for (pb::Count& counted : *holder.mutable_counted())
    counted.set_amount(within(counted.amount(), kMaxBytes));
}

/// A Device and a DeviceTelemetry name these alike.
void bound_readings(auto& device) {
  if (device.has_memory_used_mib())
    device.set_memory_used_mib(within(device.memory_used_mib(), kMaxBytes / kMiB));
  if (device.has_utilization_percent())
    device.set_utilization_percent(reading_within(device.utilization_percent(), 0, 100));
  if (device.has_temperature_celsius()) {
    device.set_temperature_celsius(
        reading_within(device.temperature_celsius(), -kMaxReading, kMaxReading));
  }
  if (device.has_power_watts())
    device.set_power_watts(reading_within(device.power_watts(), 0, kMaxReading));
}

void bound(pb::Device& device) {
  if (device.has_memory_mib()) device.set_memory_mib(within(device.memory_mib(), kMaxBytes / kMiB));
  bound_readings(device);
}

void bound(pb::NodeStatus& status) {
  bound_amounts(status);
  erase_repeats(*status.mutable_devices(), &pb::Device::id);
  for (pb::Device& device : *status.mutable_devices()) bound(device);
  for (pb::Incident& incident : *status.mutable_incidents())
    incident.set_at(within(incident.at(), kLastTime));
}

void bound_devices(pb::Assignment& assignment) {
  // A share that makes no sense withholds the whole device.
  for (pb::DeviceShare& device : *assignment.mutable_devices()) {
    if (device.share() <= 0 || device.share() > kWhole) device.set_share(kWhole);
  }
  // Tasks run only in the executors of their own job.
  if (assignment.has_executor() && (assignment.executor().job() != assignment.container().job() ||
                                    !is_executor(assignment.executor())))
    assignment.clear_executor();
}

/// A peer is another container of the same job, and has nothing but devices.
void bound_peers(pb::Assignment& assignment) {
  erase_items(*assignment.mutable_peers(), [&](const pb::Assignment& peer) {
    return is_executor(peer.container()) || id_of(peer) == id_of(assignment) ||
           peer.container().job() != assignment.container().job();
  });
  for (pb::Assignment& peer : *assignment.mutable_peers()) {
    bound_devices(peer);
    peer = as_peer(peer);
  }
}

void bound(pb::ContainerReport& report) {
  pb::Assignment& assignment = *report.mutable_assignment();
  bound_amounts(assignment);
  bound_devices(assignment);
  bound_peers(assignment);
  if (assignment.port() > std::numeric_limits<std::uint16_t>::max()) assignment.clear_port();
  if (report.has_process())
    report.mutable_process()->set_started_at(within(report.process().started_at(), kLastTime));
  if (report.has_outline())
    report.mutable_outline()->set_submitted_at(within(report.outline().submitted_at(), kLastTime));
  if (!report.has_result()) return;
  pb::ContainerResult& result = *report.mutable_result();
  result.set_ended_at(within(result.ended_at(), kLastTime));
  if (!pb::ContainerResult::Outcome_IsValid(result.outcome()))
    result.set_outcome(pb::ContainerResult::UNKNOWN);
  if (result.output_bytes() > kMaxOffset) result.set_output_bytes(kMaxOffset);
  result.set_output_cut(std::min(result.output_cut(), kMaxOffset));
  result.set_files_kept(std::min(result.files_kept(), kMaxOffset));
}

void bound(pb::NodeHello& hello) {
  bound(*hello.mutable_status());
  erase_items(*hello.mutable_containers(), std::not_fn(is_of_container));
  Room together;
  together.set_status(hello.status());
  for (pb::ContainerReport& report : *hello.mutable_containers()) {
    bound(report);
    pb::Assignment& assignment = *report.mutable_assignment();
    assignment = bounded_by(together, std::move(assignment));
    together.take(assignment);
  }
}

}  // namespace

Expected<> check_bounds(const pb::Envelope& request) {
  if (!pb::Cancel::Manner_IsValid(request.cancel().manner()))
    return fail("this scheduler does not know that way to cancel a job; upgrade it");
  const pb::ReadOutput& read = request.read_output();
  if (std::max({read.stdout_offset(), read.stderr_offset(), request.send_input().offset(),
                request.read_files().offset()}) > kMaxOffset)
    return fail("an offset is at most {}", kMaxOffset);
  return check_window(request.send_input().window()).and_then([&] {
    return check_window(request.exec().console().terminal());
  });
}

void force_into_bounds(pb::Envelope& message) {
  if (message.has_telemetry()) {
    for (auto& device : *message.mutable_telemetry()->mutable_devices())
      bound_readings(device.second);
  }
  if (message.has_node_hello()) bound(*message.mutable_node_hello());
  if (message.has_node_status()) bound(*message.mutable_node_status());
  if (message.has_container_report()) bound(*message.mutable_container_report());
}

pb::Assignment bounded_by(const Room& node, pb::Assignment reported) {
  const auto fitted = [](std::int64_t amount, std::int64_t free) {
    return std::min(amount, std::max<std::int64_t>(0, free + (2 * kMaxBytes)));
  };
  reported.set_memory_bytes(fitted(reported.memory_bytes(), node.free_memory()));
  for (pb::Count& counted : *reported.mutable_counted())
    counted.set_amount(fitted(counted.amount(), node.free_count(counted.name())));
  return reported;
}

bool is_of_container(const pb::ContainerReport& report) {
  return !is_executor(report.assignment().container());
}

}  // namespace berth::core
