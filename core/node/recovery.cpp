#include "core/node/recovery.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/model/peers.hpp"
#include "core/node/container_result.hpp"

namespace berth::core {
namespace {

pb::ContainerRecord record_from(const Evidence& evidence, const std::string& boot_id) {
  pb::ContainerRecord record;
  if (evidence.manifest) {
    *record.mutable_assignment() = evidence.manifest->assignment;
    record.set_boot_id(evidence.manifest->boot_id);
    record.set_accepted_at(evidence.manifest->process.started_at());
    record.set_cores(evidence.manifest->cores);
  } else {
    record.set_boot_id(boot_id);
    record.set_devices_unknown(true);
  }
  *record.mutable_assignment()->mutable_container() = to_ref(evidence.id);
  return record;
}

Finding classify(const pb::ContainerRecord& record, bool stored, const Evidence& evidence,
                 bool same_boot) {
  if (record.has_result()) return Finding::ended;
  if (evidence.shim_alive || evidence.processes_alive) {
    if (record.devices_unknown()) return Finding::owner_unknown;
    if (!stored) return Finding::unstored;
    return evidence.shim_alive ? Finding::alive : Finding::shim_dead;
  }
  if (evidence.exit) return Finding::ended;
  if (evidence.manifest || evidence.manifest_damaged) return Finding::gone;
  if (!stored) return Finding::debris;
  // The manifest is not synced, so its absence proves nothing after a reboot.
  return same_boot && !record.started() && !record.devices_unknown() ? Finding::never_started
                                                                     : Finding::gone;
}

}  // namespace

Recovery judge(const pb::ContainerRecord* stored, const Evidence& evidence,
               const std::string& boot_id) {
  Recovery recovery;
  auto& record = recovery.record;
  const bool trust_store = stored != nullptr && !(stored->devices_unknown() && evidence.manifest);
  record = trust_store ? *stored : record_from(evidence, boot_id);
  const bool same_boot = record.boot_id() == boot_id;
  recovery.finding = classify(record, trust_store, evidence, same_boot);
  if (evidence.manifest) recovery.process = evidence.manifest->process;
  recovery.image_digest = evidence.image_digest;
  if (record.has_result()) return recovery;

  if (recovery.finding == Finding::ended && evidence.exit) {
    *record.mutable_result() = *evidence.exit;
    apply_memory_breach(record.memory_breach(), *record.mutable_result());
  } else if (recovery.finding == Finding::gone) {
    record.mutable_result()->set_outcome(pb::ContainerResult::UNKNOWN);
    record.mutable_result()->set_reason(same_boot ? "exit code unknown: its shim was killed"
                                                  : "exit code unknown: the node rebooted");
  }
  if (!record.has_result()) return recovery;
  record.mutable_result()->set_output_bytes(evidence.output_bytes);
  record.mutable_result()->set_output_cut(evidence.output_cut);
  record.mutable_result()->set_files_kept(evidence.files_kept);
  return recovery;
}

std::vector<Recovery> plan_recovery(const std::vector<pb::ContainerRecord>& stored,
                                    const std::vector<Evidence>& evidence,
                                    const std::string& boot_id) {
  std::map<ContainerId, std::pair<const pb::ContainerRecord*, Evidence>> witnesses;
  for (const auto& record : stored) {
    const ContainerId id = id_of(record.assignment());
    witnesses[id] = {&record, Evidence{.id = id}};
  }
  for (const auto& found : evidence) witnesses[found.id].second = found;

  std::vector<Recovery> plan;
  plan.reserve(witnesses.size());
  for (const auto& [id, said] : witnesses) plan.push_back(judge(said.first, said.second, boot_id));
  return plan;
}

std::map<std::string, std::string> withheld_by(const pb::ContainerRecord& record, bool stuck,
                                               const Inventory& inventory) {
  std::map<std::string, std::string> reasons;
  const auto withhold = [&](const std::string& device, const char* why) {
    reasons[device] = fmt::format("container {} {}", to_string(id_of(record.assignment())), why);
  };
  for (const auto& alias : inventory.aliases_of(record.assignment()))
    withhold(alias, "may hold it under another id");
  if (stuck) {
    for (const auto* share : openable_devices(record.assignment()))
      withhold(share->id(), "has processes that cannot be killed");
  }
  if (record.devices_unknown()) {
    for (const auto* device : inventory.devices())
      withhold(device->id(), "runs with no record of its devices");
  }
  for (const auto& device : record.released()) reasons.erase(device);
  return reasons;
}

RecoveryText describe(const Recovery& recovery) {
  switch (recovery.finding) {
    case Finding::alive:
      return {"is running", "adopting it and re-applying its device rules"};
    case Finding::shim_dead:
      return {"is running but its shim is dead", "it keeps its devices until its processes end"};
    case Finding::unstored:
      return {"is running but was not in the store", "its manifest says which devices it keeps"};
    case Finding::owner_unknown:
      return {"is running with no record and no manifest",
              "every device is withheld until it ends"};
    case Finding::ended:
      return {"has ended", "reporting its result"};
    case Finding::gone:
      return {"is gone (" + recovery.record.result().reason() + ")", "reporting it lost"};
    case Finding::never_started:
      return {"never started", "it starts once the scheduler confirms it"};
    case Finding::debris:
      break;
  }
  return {"left only an empty folder or cgroup", "removing that"};
}

Remedy remedy_for(Finding finding) {
  switch (finding) {
    case Finding::alive:
      return Remedy::adopted_running;
    case Finding::shim_dead:
      return Remedy::found_shim_dead;
    case Finding::unstored:
      return Remedy::adopted_from_manifest;
    case Finding::owner_unknown:
      return Remedy::withheld_all;
    case Finding::ended:
      return Remedy::reported_exit;
    case Finding::gone:
      return Remedy::reported_lost;
    case Finding::never_started:
      return Remedy::awaited_launch;
    case Finding::debris:
      break;
  }
  return Remedy::none;
}

std::string summary_of(const std::vector<Recovery>& plan) {
  std::map<std::string, int> counts;
  int total = 0;
  for (const Recovery& recovery : plan) {
    if (recovery.finding == Finding::debris) continue;
    ++total;
    const pb::ContainerRecord& record = recovery.record;
    if (record.has_result()) {
      ++counts[record.result().outcome() == pb::ContainerResult::UNKNOWN ? "lost" : "ended"];
    } else {
      ++counts[recovery.finding == Finding::never_started ? "not yet started" : "still running"];
    }
  }
  if (total == 0) return {};
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [what, count] : counts) parts.push_back(fmt::format("{} {}", count, what));
  return fmt::format("restarted with {} container{}: {}", total, total == 1 ? "" : "s",
                     fmt::join(parts, ", "));
}

std::vector<pb::ContainerRecord> containers_in(std::span<const pb::Record> records) {
  std::vector<pb::ContainerRecord> containers;
  for (const auto& record : records) {
    if (record.has_container()) containers.push_back(record.container());
  }
  return containers;
}

Inventory recover_inventory(std::span<const pb::Record> records,
                            const std::vector<Evidence>& evidence, const std::string& boot_id,
                            std::span<const std::string> plugins) {
  pb::InventoryRecord stored;
  std::set<std::string> owned;
  for (const auto& record : records) {
    if (record.has_inventory()) stored = record.inventory();
    for (const auto* share : openable_devices(record.container().assignment()))
      owned.insert(share->id());
  }
  // While nothing runs, no rules are in force that this inventory could know too little about.
  const auto runs = [](const Evidence& found) { return found.shim_alive || found.processes_alive; };
  if (std::ranges::none_of(evidence, runs)) {
    stored.set_partial(false);
    if (stored.boot_id().empty()) stored.set_boot_id(boot_id);
  }
  return {std::move(stored), boot_id, plugins, owned};
}

}  // namespace berth::core
