#include <fmt/format.h>

#include "core/node/node.hpp"

namespace berth::core {
namespace {

constexpr int kIncidentsKept = 16;
constexpr std::string_view kDiskFullWarning =
    "the disk is full: nothing starts here until there is room";

}  // namespace

NodeStep Node::on_disk(Disk disk) {
  if (std::exchange(disk_, disk) == disk) return {};
  log(disk == Disk::ok ? "the disk has room again" : std::string(kDiskFullWarning),
      disk != Disk::ok);
  refresh_status();
  return take_step();
}

NodeStep Node::on_discovery(pb::Discovery found) {
  const bool was_discovering = inventory_.discovering();
  const std::string before = inventory_.lasting_record().SerializeAsString();
  if (!inventory_.merge(std::move(found), owned_devices())) return {};
  if (was_discovering || inventory_.lasting_record().SerializeAsString() != before) {
    store_inventory();
  } else {
    refresh_status();
  }
  for (auto& [id, container] : containers_) {
    if (container.phase == Phase::live) refresh_rules(id, container, false);
    if (container.phase == Phase::releasing && was_discovering) release_devices(container);
    if (container.phase == Phase::awaiting_devices && !inventory_.discovering()) start(container);
  }
  return take_step();
}

void Node::handle_recheck(const pb::Recheck& recheck) {
  inventory_.clear_faults(recheck.device());
  for (auto& file : faults_.clear(recheck.device()))
    step_.actions.emplace_back(DropImage{std::move(file)});
  store_inventory();
  step_.actions.emplace_back(Rediscover{});
}

void Node::store_inventory() {
  *put(step_.writes).mutable_inventory() = inventory_.lasting_record();
  refresh_status();
}

void Node::note_incident(pb::Incident::Kind kind, std::int64_t at, std::string text) {
  auto& incidents = *self_.mutable_incidents();
  if (incidents.size() >= kIncidentsKept) incidents.erase(incidents.begin());
  pb::Incident& incident = *incidents.Add();
  incident.set_kind(kind);
  incident.set_at(at);
  incident.set_text(std::move(text));
}

NodeStep Node::on_rules_failed(ContainerId id, const std::string& error) {
  const std::string before = faults_.of_node();
  if (faults_.note_rules(id, live_container(id) != nullptr ? error : "")) announce_fault(before);
  return take_step();
}

void Node::announce_fault(const std::string& before) {
  const std::string fault = faults_.of_node();
  if (fault == before) return;
  log(fault.empty() ? "the node is in service again" : "the node is out of service: " + fault,
      !fault.empty());
  refresh_status();
}

NodeStep Node::on_rules_repaired(ContainerId id, const std::string& fault, Now now) {
  std::string text =
      fmt::format("repaired the device rules of container {}: {}", to_string(id), fault);
  log(text, true);
  note_incident(pb::Incident::RULE_REPAIR, now.wall_ms, std::move(text));
  self_.set_rule_repairs(self_.rule_repairs() + 1);
  *put(step_.writes).mutable_node_self() = self_;
  refresh_status();
  return take_step();
}

void Node::refresh_rules(ContainerId id, Container& container, bool unchanged) {
  // Rules made from partial knowledge could open what the ones in force deny.
  const bool inventory_lost = !container.rules && !inventory_.covers_running_containers();
  if (container.record.devices_unknown() || inventory_lost) return;
  DeviceRules rules = inventory_.rules_for(container.record.assignment());
  if (container.rules == rules) return;
  container.rules = rules;
  step_.actions.emplace_back(ApplyRules{id, std::move(rules), unchanged});
}

void Node::refresh_status() {
  std::map<std::string, std::string> withheld;
  for (auto& [id, container] : containers_) {
    if (container.phase != Phase::live) continue;
    auto reasons = withheld_by(container.record, container.stuck, inventory_);
    container.withholds = !reasons.empty();
    withheld.merge(reasons);
  }

  pb::NodeStatus status = settings_.machine;
  status.set_discovering(inventory_.awaits_answers());
  status.set_rule_repairs(self_.rule_repairs());
  status.set_recoveries(self_.recoveries());
  *status.mutable_incidents() = self_.incidents();
  status.set_disk_full(disk_ != Disk::ok);
  if (status.disk_full()) status.add_warnings(std::string(kDiskFullWarning));
  if (!faults_.of_images().empty()) {
    status.set_runs_images(false);
    status.set_why_no_images(faults_.of_images());
    status.add_warnings("it runs no images: " + faults_.of_images());
  }
  status.set_fault(faults_.of_node());
  if (const auto plugin = inventory_.unguarded_plugin(); !plugin.empty()) {
    status.set_fault(fmt::format(
        "the {} plugin has only failed since the machine started, so its devices cannot be kept "
        "from jobs; mend it, or take it out of 'plugins'",
        plugin));
  }
  const std::string closed = status.fault().empty() ? "" : "out of service: " + status.fault();
  if (!closed.empty()) status.add_warnings(closed);
  for (const auto* device : inventory_.devices()) {
    if (device->excluded() || device->divided()) continue;
    auto& shown = *status.add_devices() = inventory_.view_of(*device);
    if (withheld.contains(device->id())) shown.set_withheld(withheld[device->id()]);
    if (!closed.empty()) shown.set_withheld("its node is " + closed);
    if (auto fault = faults_.of_device(device->id()); !fault.empty() && shown.healthy()) {
      shown.set_healthy(false);
      shown.set_reason(std::move(fault));
    }
  }
  for (const auto& plugin : inventory_.record().plugins()) {
    status.mutable_warnings()->MergeFrom(plugin.warnings());
    if (!plugin.topology().devices().empty()) *status.add_topologies() = plugin.topology();
    if (plugin.error().empty()) continue;
    status.add_warnings(fmt::format("the {} plugin failed: {}", plugin.plugin(), plugin.error()));
  }
  pb::Envelope envelope;
  *envelope.mutable_node_status() = status;
  capacity_.set_status(std::move(status));
  send(std::move(envelope));
}

}  // namespace berth::core
