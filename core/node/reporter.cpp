#include "core/node/reporter.hpp"

#include "core/model/telemetry.hpp"
#include "core/node/node_status.hpp"
#include "core/node/recovery.hpp"

namespace berth::core {

void Reporter::send_hello() {
  const pb::NodeSelfRecord& self = state_.self.record();
  pb::Envelope envelope;
  auto& hello = *envelope.mutable_node_hello();
  hello.set_name(state_.settings.name);
  hello.set_instance(state_.settings.instance);
  hello.set_cluster_id(self.cluster_id());
  hello.set_incarnation(self.incarnation());
  hello.set_highest_job(self.highest_job());
  *hello.mutable_status() = status_with_telemetry();
  for (const auto& [id, container] : state_.containers) {
    auto& entry = *hello.add_containers() = report_of(container);
    if (container.record.has_outline()) *entry.mutable_outline() = container.record.outline();
  }
  send(std::move(envelope));
}

void Reporter::store(const Container& container) {
  *put(state_.step.writes).mutable_container() = container.record;
}

void Reporter::report(const Container& container) {
  pb::Envelope envelope;
  *envelope.mutable_container_report() = report_of(container);
  send(std::move(envelope));
}

void Reporter::set_note(Container& container, std::string note) {
  container.note = std::move(note);
  report(container);
}

void Reporter::publish(DeviceChanges changes) {
  if (changes.inventory) *put(state_.step.writes).mutable_inventory() = state_.inventory.record();
  if (changes.inventory || changes.service_faults) publish_status();
}

void Reporter::publish_fault() {
  if (note_fault()) publish_status();
}

bool Reporter::note_fault() {
  state_.faults.note_scripts(state_.self.record());
  if (std::exchange(fault_, state_.faults.of_node()) == state_.faults.of_node()) return false;
  const bool is_out = !fault_.empty();
  state_.step.actions.emplace_back(
      Log{is_out, is_out ? "the node is out of service: " + fault_ : "the node is in service again",
          is_out ? Remedy::left_service : Remedy::returned_to_service});
  return true;
}

void Reporter::publish_status() {
  note_fault();
  StatusSources sources{state_.settings.machine, state_.self.record(), state_.inventory,
                        state_.faults, state_.disk};
  for (auto& [id, container] : state_.containers) {
    const auto* live = container.as<phase::Live>();
    if (live == nullptr) continue;
    auto reasons = withheld_by(container.record, live->stuck, state_.inventory);
    container.withholds = !reasons.empty();
    sources.withheld.merge(reasons);
  }
  pb::NodeStatus status = status_of(sources);
  if (state_.awaits_health_check) status.set_discovering(true);
  state_.limits.show(state_.inventory, status);
  state_.capacity.set_status(std::move(status));
  pb::Envelope envelope;
  *envelope.mutable_node_status() = status_with_telemetry();
  send(std::move(envelope));
}

void Reporter::publish_telemetry() {
  pb::Envelope envelope;
  *envelope.mutable_telemetry() = state_.inventory.telemetry();
  send(std::move(envelope));
}

pb::NodeStatus Reporter::status_with_telemetry() const {
  pb::NodeStatus status = state_.capacity.status();
  show_telemetry(state_.inventory.telemetry(), status);
  return status;
}

}  // namespace berth::core
