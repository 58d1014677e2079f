#include "core/node/node_self.hpp"

#include <algorithm>

namespace berth::core {
namespace {

constexpr int kIncidentsKept = 16;

}  // namespace

NodeSelf::NodeSelf(std::span<const pb::Record> records, const std::string& name) {
  const auto stored = std::ranges::find_if(records, &pb::Record::has_node_self);
  if (stored != records.end()) record_ = stored->node_self();
  record_.set_name(name);
}

void NodeSelf::note_start(std::int64_t at, const std::string& summary, Writes& writes) {
  if (!summary.empty()) {
    record_.set_recoveries(record_.recoveries() + 1);
    add_incident(pb::Incident::RECOVERY, at, summary);
  }
  store(writes);
}

void NodeSelf::note_rule_repair(std::int64_t at, const std::string& text, Writes& writes) {
  record_.set_rule_repairs(record_.rule_repairs() + 1);
  add_incident(pb::Incident::RULE_REPAIR, at, text);
  store(writes);
}

void NodeSelf::note_welcome(const pb::Welcome& welcome, Writes& writes) {
  if (record_.cluster_id() == welcome.cluster_id() &&
      record_.incarnation() == welcome.incarnation())
    return;
  record_.set_cluster_id(welcome.cluster_id());
  record_.set_incarnation(welcome.incarnation());
  store(writes);
}

void NodeSelf::note_job(JobId job, Writes& writes) {
  if (number(job) <= record_.highest_job()) return;
  record_.set_highest_job(number(job));
  store(writes);
}

void NodeSelf::note_drains(const pb::DrainedDevices& drained, Writes& writes) {
  if (std::ranges::equal(record_.drained_devices(), drained.devices())) return;
  *record_.mutable_drained_devices() = drained.devices();
  store(writes);
}

void NodeSelf::set_script_fault(const std::string& fault, Writes& writes) {
  if (record_.script_fault() == fault) return;
  record_.set_script_fault(fault);
  store(writes);
}

void NodeSelf::set_health_fault(const std::string& fault, Writes& writes) {
  if (record_.health_fault() == fault) return;
  record_.set_health_fault(fault);
  store(writes);
}

std::uint64_t NodeSelf::begin_epoch(Now now, Writes& writes) {
  // The clock keeps it above the epochs of which a lost store or a full disk has left no record.
  record_.set_epoch(std::max(record_.epoch() + 1, static_cast<std::uint64_t>(now.wall_ms)));
  store(writes);
  return record_.epoch();
}

void NodeSelf::skip_epochs_to(std::uint64_t epoch) {
  record_.set_epoch(std::max(record_.epoch(), epoch));
}

void NodeSelf::add_incident(pb::Incident::Kind kind, std::int64_t at, const std::string& text) {
  auto& incidents = *record_.mutable_incidents();
  if (incidents.size() >= kIncidentsKept) incidents.erase(incidents.begin());
  pb::Incident& incident = *incidents.Add();
  incident.set_kind(kind);
  incident.set_at(at);
  incident.set_text(text);
}

void NodeSelf::store(Writes& writes) const {
  *put(writes).mutable_node_self() = record_;
}

}  // namespace berth::core
