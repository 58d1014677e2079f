#include "core/node/endings.hpp"

#include <fmt/format.h>

#include "core/node/clean_up.hpp"

namespace berth::core {
namespace {

/// The exit code of a job that Berth itself could not start.
constexpr int kStartFailedCode = 125;

pb::ContainerResult unstarted(pb::ContainerResult::Outcome outcome, std::string reason) {
  pb::ContainerResult result;
  result.set_outcome(outcome);
  result.set_reason(std::move(reason));
  result.set_output_bytes(0);
  return result;
}

}  // namespace

void Endings::stop_unstarted(Container& container) {
  end(container, unstarted(pb::ContainerResult::STOPPED, "stopped before it started"));
}

void Endings::fail_start(Container& container, std::string reason) {
  auto result = unstarted(pb::ContainerResult::START_FAILED, std::move(reason));
  result.set_exit_code(kStartFailedCode);
  end(container, std::move(result));
}

void Endings::refuse(Container& container, std::string reason, bool node_at_fault) {
  auto result = unstarted(pb::ContainerResult::REFUSED, std::move(reason));
  result.set_node_at_fault(node_at_fault);
  end(container, std::move(result));
}

void Endings::end(Container& container, pb::ContainerResult result) {
  // A record that was rebuilt from the container's manifest lacks the list that its admission made.
  if (container.is<phase::Live>()) plan_clean_up(state_.inventory, container.record);
  container.phase = phase::CleaningUp{};
  container.note.clear();
  state_.cpus.release(container.id());
  state_.wake_peers_of(container);
  if (state_.faults.note_rules(container.id(), "")) reporter_.publish_fault();
  *container.record.mutable_result() = std::move(result);
  reporter_.store(container);
  if (container.record.awaiting_clean_up().empty()) {
    finish(container);
  } else {
    clean_up(container);
  }
  state_.step.actions.emplace_back(
      UnwatchContainer{container.id(), state_.disk != Disk::unwritable});
}

void Endings::clean_up(Container& container) {
  state_.capacity.add_container(container.record.assignment());
  // After a restart a device may have another address, so this is called again once that is known.
  if (state_.inventory.discovering()) return;
  hand_over_clean_up(container, state_.containers, state_.step);
  order_clean_up(state_.inventory, container.record, state_.step);
  if (const auto& devices = container.record.awaiting_clean_up(); devices.empty()) {
    finish(container);
  } else {
    reporter_.set_note(container,
                       fmt::format("it has ended; {} {}", verb_of(pb::DeviceWork::CLEAN_UP),
                                   fmt::join(devices, ", ")));
  }
}

void Endings::take_cleaned(Container& container, const pb::DeviceWork& done) {
  if (!container.is<phase::CleaningUp>() || !awaits_clean_up(container.record, done)) return;
  reporter_.publish({.inventory = finish_clean_up(done, container.record, state_.inventory.states(),
                                                  state_.step)});
  finish(container);
}

void Endings::finish(Container& container) {
  if (!container.record.awaiting_clean_up().empty()) return;
  if (!scripts_.leave(container)) {
    reporter_.set_note(container, "it has ended, and waits for the node's epilog");
    return;
  }
  container.phase = phase::Ended{};
  container.note.clear();
  state_.capacity.remove(container.id());
  if (container.withholds) reporter_.publish_status();
  reporter_.report(container);
  state_.wake_peers_of(container);
  drained_.update();
}

void Endings::retire(ContainerId id) {
  const Container* container = state_.containers.find(id);
  if (container == nullptr || !container->is<phase::Ended>()) return;
  // A record that cannot be erased needs its folder, or it could pass for one that never started.
  if (state_.disk == Disk::unwritable) return;
  *erase(state_.step.writes).mutable_container() = container->record;
  state_.step.actions.emplace_back(
      RetireContainer{id, container->record.result().files_kept() > 0});
  state_.containers.erase(id);
}

}  // namespace berth::core
