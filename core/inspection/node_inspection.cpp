#include <fmt/format.h>

#include <algorithm>

#include "core/check/invariants.hpp"
#include "core/inspection/inspection.hpp"
#include "core/model/peers.hpp"

namespace berth::core {
namespace {

const pb::InventoryRecord& inventory_in(std::span<const pb::Record> records) {
  return first_of(records, pb::Record::kInventory).inventory();
}

std::string code_of(Finding finding) {
  switch (finding) {
    case Finding::shim_dead:
      return "shim-dead";
    case Finding::unstored:
      return "unstored";
    case Finding::owner_unknown:
      return "owner-unknown";
    case Finding::ended:
    case Finding::gone:
      return "dead-owner";
    case Finding::never_started:
      return "never-started";
    case Finding::debris:
      return "debris";
    case Finding::alive:
      break;
  }
  return {};
}

std::string folder_word(const Evidence& evidence) {
  if (evidence.exit) {
    return evidence.exit->has_exit_code() ? fmt::format("exit {}", evidence.exit->exit_code())
                                          : "exit unknown";
  }
  if (evidence.manifest) return fmt::format("pid {}", evidence.manifest->process.pid());
  return evidence.manifest_damaged ? "damaged manifest" : "no manifest";
}

std::string kernel_word(const Evidence& evidence) {
  if (!evidence.processes_alive) return evidence.shim_alive ? "shim only" : "nothing";
  return evidence.shim_alive ? "running" : "running, no shim";
}

Problem problem_of(const Recovery& recovery) {
  const RecoveryText text = describe(recovery);
  Problem problem{code_of(recovery.finding), to_string(id_of(recovery.record.assignment())),
                  "it " + text.found, "at the node's next start: " + text.action};
  if (recovery.finding == Finding::owner_unknown) {
    problem.next +=
        recovery.record.released().empty()
            ? "; 'recover-inspect repair STATE_DIR --rebuild-store' asks the kernel which it "
              "cannot have"
            : fmt::format(", apart from {}", fmt::join(recovery.record.released(), ", "));
  }
  return problem;
}

void report_withheld(const pb::ContainerRecord& record, bool stuck, const Inventory& inventory,
                     std::vector<Problem>& problems) {
  if (record.devices_unknown()) return;  // The problem "owner-unknown" covers all its devices.
  for (const auto& [device, reason] : withheld_by(record, stuck, inventory)) {
    problems.push_back({"withheld", device, reason,
                        fmt::format("it returns when that container ends, or with 'recover-inspect "
                                    "repair STATE_DIR --release {}'",
                                    device)});
  }
}

std::string to_string(const DeviceNumber& number) {
  return fmt::format("{}:{}", number.major_number, number.minor_number);
}

void check_device(const pb::KnownDevice& device, const KernelView& kernel,
                  const std::vector<Ownership>& owners, std::vector<Problem>& problems) {
  const auto owns = [&](const std::optional<ContainerId>& container) {
    return std::ranges::any_of(owners, [&](const Ownership& owner) {
      return id_of(owner.assignment) == container && may_open(owner.assignment, device.id());
    });
  };
  for (const auto& file : device.files()) {
    if (file.path().empty()) continue;
    const auto now = kernel.device_files.find(file.path());
    if (now == kernel.device_files.end()) {
      problems.push_back(
          {"device-gone", device.id(), file.path() + " is not there",
           "at the next discovery: it is unhealthy until it is back, and its owners keep it"});
    }
    if (!file.has_number()) continue;
    const DeviceNumber stored = number_of(file.number());
    if (now != kernel.device_files.end() && now->second != stored) {
      problems.push_back(
          {"device-renumbered", device.id(),
           fmt::format("{} was {} and is now {}", file.path(), to_string(stored),
                       now->second ? to_string(now->second.value_or(stored)) : "a plain file"),
           "at the next discovery: it is looked up by its id, and the rules follow"});
    }
    for (const auto& holder : kernel.holders) {
      const bool offered = is_offered(device) && !file.shared();
      // A plugin's own process has the devices open through the vendor's library.
      if (holder.number != stored || owns(holder.container) || !offered ||
          holder.program == "berth-node")
        continue;
      problems.push_back(
          {"outside-holder", device.id(),
           fmt::format("process {} ({}) has it open without owning it", holder.pid, holder.program),
           fmt::format("Berth leaves it alone; if it should not be there: kill {}", holder.pid)});
    }
  }
}

void check_kernel(const pb::InventoryRecord& inventory, const KernelView& kernel,
                  Inspection& inspection) {
  if (!inventory.boot_id().empty() && inventory.boot_id() != kernel.boot_id) {
    inspection.problems.push_back(
        {"reboot", "node", "the machine has rebooted since the node last ran",
         "at the node's next start: device numbers are looked up afresh"});
    return;
  }
  for (const auto& [id, fault] : kernel.rule_faults) {
    inspection.problems.push_back(
        {"rules-altered", core::to_string(id), "its device rules are wrong: " + fault,
         "at the node's next start or rule check: they are put back; with no daemon, "
         "'recover-inspect repair STATE_DIR --apply-rules'"});
  }
  for (const auto& plugin : inventory.plugins()) {
    if (is_guard(plugin.plugin())) continue;
    for (const auto& device : plugin.devices())
      check_device(device, kernel, inspection.owners, inspection.problems);
  }
}

}  // namespace

Inventory stored_inventory(std::span<const pb::Record> records) {
  const auto& stored = inventory_in(records);
  std::vector<std::string> plugins;
  for (const auto& plugin : stored.plugins()) plugins.push_back(plugin.plugin());
  return {stored, stored.boot_id(), plugins, {}};
}

std::map<ContainerId, DeviceRules> expected_rules(std::span<const pb::Record> records) {
  const Inventory inventory = stored_inventory(records);
  std::map<ContainerId, DeviceRules> rules;
  for (const auto& container : containers_in(records)) {
    if (container.has_result() || container.devices_unknown() ||
        !inventory.covers_running_containers())
      continue;
    rules[id_of(container.assignment())] = inventory.rules_for(container.assignment());
  }
  return rules;
}

Inspection inspect_node(std::span<const pb::Record> records, const std::vector<Evidence>& evidence,
                        const KernelView* kernel) {
  const auto stored = containers_in(records);
  std::map<ContainerId, bool> has_result;
  for (const auto& record : stored) has_result[id_of(record.assignment())] = record.has_result();
  std::map<ContainerId, Evidence> seen;
  for (const auto& found : evidence) seen[found.id] = found;

  // For a copy, whatever has started and left no exit is taken to be running.
  std::vector<Evidence> judged = evidence;
  for (auto& found : judged) {
    if (kernel == nullptr) found.shim_alive = found.processes_alive = found.manifest && !found.exit;
  }
  const std::string boot_id = kernel != nullptr ? kernel->boot_id : inventory_in(records).boot_id();

  const Inventory inventory = stored_inventory(records);
  Inspection inspection;
  std::vector<pb::Record> holding;
  for (const auto& recovery : plan_recovery(stored, judged, boot_id)) {
    const ContainerId id = id_of(recovery.record.assignment());
    const auto in_store = has_result.find(id);
    // A container whose result is stored has ended, and only waits for the scheduler to take that.
    if (in_store != has_result.end() && in_store->second) continue;
    if (recovery.finding != Finding::alive) inspection.problems.push_back(problem_of(recovery));
    if (recovery.finding == Finding::debris) continue;
    if (kernel != nullptr && seen[id].processes_alive) {
      report_withheld(recovery.record, kernel->stuck.contains(id), inventory, inspection.problems);
    }
    inspection.owners.push_back(
        {first_of(records, pb::Record::kNodeSelf).node_self().name(), recovery.record.assignment(),
         recovery.record.accepted_at(), 0, in_store != has_result.end() ? "assigned" : "no record",
         folder_word(seen[id]), kernel != nullptr ? kernel_word(seen[id]) : ""});
    *holding.emplace_back().mutable_container() = recovery.record;
  }
  for (auto& violation : find_violations(holding)) {
    inspection.problems.push_back(
        {"owned-twice", "store", std::move(violation),
         "no start ends a job for this; cancel one of the owners with 'berth cancel'"});
  }
  if (kernel != nullptr) check_kernel(inventory_in(records), *kernel, inspection);
  return inspection;
}

}  // namespace berth::core
