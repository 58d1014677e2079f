#include "core/scheduler/nodes/node_table.hpp"

#include <algorithm>

#include "core/model/telemetry.hpp"

namespace berth::core {

const pb::DrainOrder* NodeEntry::drain() const {
  for (const auto& order : record.drains()) {
    if (order.device().empty()) return &order;
  }
  return nullptr;
}

Availability NodeEntry::availability() const {
  if (!online) return Availability::offline;
  if (drain() != nullptr) return Availability::drained;
  if (record.status().disk_full()) return Availability::disk_full;
  if (!record.status().fault().empty()) return Availability::faulty;
  return record.status().discovering() ? Availability::discovering : Availability::open;
}

std::set<ContainerId> given_up_by(const pb::NodeRecord& record) {
  std::set<ContainerId> ids;
  for (const auto& ref : record.given_up()) ids.insert(id_of(ref));
  return ids;
}

const NodeEntry* NodeTable::find(const std::string& name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : &found->second;
}

void NodeTable::load(const pb::NodeRecord& record) {
  if (record.removed()) {
    removed_[record.name()] = record;
    return;
  }
  nodes_.try_emplace(record.name()).first->second.record = record;
  sizes_.add(record.status());
}

bool NodeTable::admit(const pb::NodeHello& hello, std::uint64_t epoch) {
  if (const auto [entry, is_new] = nodes_.try_emplace(hello.name()); is_new) {
    if (auto removed = removed_.extract(hello.name()))
      entry->second.record = std::move(removed.mapped());
    sizes_.add(entry->second.record.status());
  }
  pb::NodeRecord& record = changed(hello.name());
  const bool same_instance = record.instance() == hello.instance();
  record.set_removed(false);
  record.set_name(hello.name());
  record.set_instance(hello.instance());
  record.set_epoch(epoch);
  return same_instance;
}

void NodeTable::confirm(const std::string& name, std::uint64_t incarnation) {
  changed(name).set_incarnation(incarnation);
}

void NodeTable::remove(const std::string& name) {
  const pb::NodeRecord& record = nodes_.at(name).record;
  // Should the node return after all, what was given up is still stopped.
  pb::NodeRecord remains;
  remains.set_name(name);
  remains.set_instance(record.instance());
  remains.set_incarnation(record.incarnation());
  remains.set_removed(true);
  *remains.mutable_given_up() = record.given_up();
  if (remains.given_up().empty()) {
    *erase(txn_.writes()).mutable_node() = remains;
  } else {
    *put(txn_.writes()).mutable_node() = removed_[name] = remains;
  }
  sizes_.remove(record.status());
  txn_.agenda().unwritten_nodes.erase(name);
  nodes_.erase(name);
}

void NodeTable::add_given_up(const std::string& name, ContainerId id) {
  *changed(name).add_given_up() = to_ref(id);
}

void NodeTable::remove_given_up(const std::string& name, ContainerId id) {
  auto& refs = *changed(name).mutable_given_up();
  const auto is_it = [&](const pb::ContainerRef& ref) { return id_of(ref) == id; };
  refs.erase(std::ranges::remove_if(refs, is_it).begin(), refs.end());
}

std::set<ContainerId> NodeTable::take_given_up(const std::string& name) {
  pb::NodeRecord& record = changed(name);
  std::set<ContainerId> ids = given_up_by(record);
  record.clear_given_up();
  return ids;
}

void NodeTable::note_telemetry(const std::string& name, const pb::NodeTelemetry& telemetry) {
  show_telemetry(telemetry, *nodes_.at(name).record.mutable_status());
}

void NodeTable::edit_record(const std::string& name, const RecordEdit& edit) {
  pb::NodeRecord& record = changed(name);
  sizes_.remove(record.status());
  edit(record);
  sizes_.add(record.status());
}

void NodeTable::write_changes() {
  for (const auto& name : std::exchange(txn_.agenda().unwritten_nodes, {}))
    *put(txn_.writes()).mutable_node() = nodes_.at(name).record;
}

pb::NodeRecord& NodeTable::changed(const std::string& name) {
  txn_.agenda().unwritten_nodes.insert(name);
  return nodes_.at(name).record;
}

}  // namespace berth::core
