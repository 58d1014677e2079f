#include "core/repair/node_repair.hpp"

#include <algorithm>

#include "core/model/peers.hpp"

namespace berth::core {
namespace {

/// Whether the kernel denies the container every file of the device. A denial proves that only for
/// a path that still has the device's number.
bool is_shut_out(const NodeFacts& facts, ContainerId id, const pb::KnownDevice& device) {
  const auto is_denied = [&](const pb::DeviceFile& file) {
    const auto now = facts.kernel.device_files.find(file.path());
    return file.has_number() && now != facts.kernel.device_files.end() &&
           now->second == number_of(file.number()) && facts.is_denied(id, file.path());
  };
  return !device.files().empty() && std::ranges::all_of(device.files(), is_denied);
}

/// Begins the new store with all the records but the containers'.
NodeRepair begin_repair(const NodeFacts& facts) {
  NodeRepair repair;
  for (const auto& record : facts.records) {
    if (record.has_container()) continue;
    auto& kept = repair.records.emplace_back(record);
    // The damage may have taken a later inventory. Rules that are made from this one could then
    // open too much, and its cards may hold other bitstreams by now.
    if (!facts.damaged || !kept.has_inventory()) continue;
    kept.mutable_inventory()->set_partial(true);
    for (auto& state : *kept.mutable_inventory()->mutable_states()) state.clear_bitstream_sha256();
  }
  return repair;
}

std::vector<Recovery> recoveries(const NodeFacts& facts) {
  auto plan = plan_recovery(containers_in(facts.records), facts.evidence, facts.kernel.boot_id);
  std::erase_if(plan, [](const Recovery& recovery) { return recovery.finding == Finding::debris; });
  return plan;
}

std::string summary_of(const pb::ContainerRecord& record) {
  if (record.has_result()) return "ended, with its result for the scheduler";
  if (record.devices_unknown()) {
    return record.released().empty() ? "running with unknown devices; all stay withheld"
                                     : fmt::format(
                                           "running with unknown devices; the kernel denies it {}, "
                                           "and the rest stay withheld",
                                           fmt::join(record.released(), ", "));
  }
  std::vector<std::string> ids;
  for (const auto& share : record.assignment().devices()) ids.push_back(share.id());
  std::string summary =
      ids.empty() ? "owning no device" : fmt::format("owning {}", fmt::join(ids, ", "));
  if (const auto others = peer_devices(record.assignment()); !others.empty())
    summary += fmt::format(", and free to open its peers' {}", fmt::join(others, ", "));
  return summary;
}

}  // namespace

NodeRepair plan_rebuild(const NodeFacts& facts) {
  NodeRepair repair = begin_repair(facts);
  repair.steps.push_back(fmt::format("write a new store, with {} of the node's own records kept",
                                     repair.records.size()));
  const Inventory inventory = stored_inventory(facts.records);
  for (auto& recovery : recoveries(facts)) {
    pb::ContainerRecord& record = recovery.record;
    const ContainerId id = id_of(record.assignment());
    if (recovery.finding == Finding::owner_unknown) {
      record.clear_released();
      for (const auto* device : inventory.devices()) {
        if (is_shut_out(facts, id, *device)) record.add_released(device->id());
      }
    }
    repair.steps.push_back(
        fmt::format("enter container {} as {}", to_string(id), summary_of(record)));
    *repair.records.emplace_back().mutable_container() = std::move(record);
  }
  return repair;
}

Expected<NodeRepair> plan_release(const NodeFacts& facts, const std::string& device_id) {
  if (facts.damaged) return fail("the store is damaged; run --rebuild-store first");
  const Inventory inventory = stored_inventory(facts.records);
  const pb::KnownDevice* device = inventory.find(device_id);
  if (device == nullptr) return fail("the node knows no device {}", device_id);

  const auto can_open = [&](ContainerId id) {
    return fail("container {} can open {}, so it may be using it; wait for job {}, or cancel it",
                to_string(id), device_id, number(id.job));
  };
  NodeRepair repair = begin_repair(facts);
  for (auto& recovery : recoveries(facts)) {
    pb::ContainerRecord& record = recovery.record;
    const ContainerId id = id_of(record.assignment());
    const bool stuck = facts.kernel.stuck.contains(id);
    if (!record.has_result() && withheld_by(record, stuck, inventory).contains(device_id)) {
      if (take_device(*record.mutable_assignment(), device_id)) {
        repair.steps.push_back(fmt::format(
            "take {} from container {}, whose processes cannot be killed; whatever they have open "
            "stays open, so reset the device first",
            device_id, to_string(id)));
      } else if (is_shut_out(facts, id, *device)) {
        repair.steps.push_back(
            fmt::format("note that container {} does not hold {}: the kernel denies it the device",
                        to_string(id), device_id));
      } else {
        return can_open(id);
      }
      record.add_released(device_id);
    } else if (!record.has_result() && is_peer_device(record.assignment(), device_id)) {
      return can_open(id);
    }
    *repair.records.emplace_back().mutable_container() = std::move(record);
  }
  if (repair.steps.empty()) {
    return fail(
        "no container withholds {}. One that owns it gives it up when its job ends; a drained "
        "device returns with 'berth resume', "
        "and an unhealthy one by itself",
        device_id);
  }
  return repair;
}

}  // namespace berth::core
