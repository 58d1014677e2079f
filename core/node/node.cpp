#include "core/node/node.hpp"

#include <fmt/format.h>

#include <set>

#include "core/model/peers.hpp"
#include "core/node/node_parts.hpp"
#include "core/node/node_status.hpp"

namespace berth::core {
namespace {

pb::User user_of_node(const pb::NodeStatus& machine) {
  pb::User user;
  user.set_uid(machine.only_uid());
  user.set_name(machine.has_only_uid() ? machine.only_user() : "root");
  return user;
}

NodeState load_state(const NodeSettings& settings, std::span<const pb::Record> records,
                     const std::vector<Evidence>& evidence) {
  return {.settings = settings,
          .self = NodeSelf(records, settings.name),
          .inventory = recover_inventory(records, evidence, settings.boot_id, settings.plugins),
          .faults = ServiceFaults(user_of_node(settings.machine)),
          .limits = MemoryLimits(settings.gpu_memory_limits, settings.machine.isolation()),
          .cpus = CpuAllotter(settings.cpus, settings.machine.cpu())};
}

std::set<std::string> devices_held_in(const Capacity& capacity) {
  std::set<std::string> held;
  for (const auto& [id, assignment] : capacity.containers()) {
    for (const auto* share : openable_devices(assignment)) held.insert(share->id());
  }
  return held;
}

}  // namespace

// ---- Start-up ----

Node::Node(const NodeSettings& settings, std::span<const pb::Record> records,
           const std::vector<Evidence>& evidence, NodeStep& first_step)
    : parts_(std::make_unique<NodeParts>(load_state(settings, records, evidence))),
      state_(parts_->state) {
  std::vector<Recovery> plan = plan_recovery(containers_in(records), evidence, settings.boot_id);
  state_.self.note_start(settings.started_at, summary_of(plan), state_.step.writes);
  for (auto& recovery : plan) parts_->scripts.recover(recovery);
  for (auto& recovery : plan) recover(std::move(recovery));
  // What is left to do for an ended container depends on its peers, so all have to be known first.
  for (auto& [id, container] : state_.containers) {
    if (container.is<phase::CleaningUp>()) parts_->endings.clean_up(container);
  }
  parts_->health.begin();
  parts_->drained.update();
  parts_->reporter.publish_status();
  first_step = take_step();
}

Node::Node(Node&& other) noexcept = default;
Node::~Node() = default;

const std::vector<pb::KnownDevice>& Node::let_go() const {
  return parts_->drained.let_go();
}

NodeStep Node::take_step() {
  parts_->starts.continue_woken();
  return std::exchange(state_.step, {});
}

void Node::recover(Recovery recovery) {
  const ContainerId id = id_of(recovery.record.assignment());
  const Finding finding = recovery.finding;
  const auto [found, action] = describe(recovery);
  state_.step.actions.emplace_back(
      Log{finding != Finding::alive && finding != Finding::ended,
          fmt::format("recovery: container {} {}; {}", to_string(id), found, action),
          remedy_for(finding)});
  if (finding == Finding::debris) {
    state_.step.actions.emplace_back(RetireContainer{id});
    return;
  }
  Container& container = state_.containers.add(std::move(recovery.record));
  const pb::ContainerRecord& record = container.record;
  container.process = std::move(recovery.process);
  container.image_digest = std::move(recovery.image_digest);
  if (finding != Finding::alive) parts_->reporter.store(container);
  if (!record.has_result()) {
    state_.capacity.add_container(record.assignment());
    state_.cpus.restore(record);
    if (finding == Finding::never_started) return;
    container.phase = phase::Live{};
    refresh_rules(container, /*unchanged=*/true);
    watch(container, finding);
  } else if (record.awaiting_clean_up().empty() && !record.awaiting_epilog()) {
    container.phase = phase::Ended{};
  } else {
    container.phase = phase::CleaningUp{};
  }
}

// ---- The scheduler ----

NodeStep Node::on_connected(ConnectionId connection, Now now) {
  state_.link.open(connection, state_.self.begin_epoch(now, state_.step.writes), now);
  parts_->reporter.send_hello();
  return take_step();
}

void Node::on_disconnected(ConnectionId connection) {
  state_.link.note_closed(connection);
}

NodeStep Node::on_message(ConnectionId connection, const pb::Envelope& envelope, Now now) {
  if (!state_.link.accept(connection, envelope, now, state_.step)) return take_step();
  switch (envelope.body_case()) {
    case pb::Envelope::kWelcome:
      state_.link.note_welcome(envelope.welcome(), state_.step);
      state_.self.note_welcome(envelope.welcome(), state_.step.writes);
      break;
    case pb::Envelope::kFailure:
      state_.link.note_refusal(envelope.failure(), state_.step);
      state_.self.skip_epochs_to(envelope.failure().last_epoch());
      break;
    case pb::Envelope::kLaunch:
      parts_->starts.take_launch(envelope.launch(), now);
      break;
    case pb::Envelope::kStop:
      handle_stop(envelope.stop());
      break;
    case pb::Envelope::kResultStored:
      parts_->endings.retire(id_of(envelope.result_stored()));
      break;
    case pb::Envelope::kDrainedDevices:
      state_.self.note_drains(envelope.drained_devices(), state_.step.writes);
      parts_->drained.update();
      break;
    case pb::Envelope::kRecheck:
      handle_recheck(envelope.recheck());
      break;
    case pb::Envelope::kDetach:
      if (const Container* container = state_.containers.find_live(id_of(envelope.detach())))
        state_.step.actions.emplace_back(DetachReader{container->id()});
      break;
    case pb::Envelope::kReadFiles:
    case pb::Envelope::kReadOutput:
    case pb::Envelope::kSendInput:
    case pb::Envelope::kExec:
      handle_relayed(connection, envelope);
      break;
    default:
      break;
  }
  return take_step();
}

void Node::handle_stop(const pb::Stop& stop) {
  Container* container = state_.containers.find(id_of(stop.container()));
  if (container == nullptr || container->record.has_result()) return;
  auto* live = container->as<phase::Live>();
  if (live == nullptr || live->postponed) {
    parts_->starts.stop(*container);
  } else if (container->record.memory_breach().empty()) {  // Otherwise it is being stopped already.
    live->stop_ordered = true;                             // Its start may yet come back postponed.
    state_.step.actions.emplace_back(StopContainer{container->id(), stop.order()});
  }
}

void Node::handle_recheck(const pb::Recheck& recheck) {
  std::vector<std::string> devices{recheck.device()};
  if (recheck.device().empty()) {
    state_.self.set_script_fault("", state_.step.writes);
    parts_->health.resume();
  } else {
    for (const auto* part : state_.inventory.devices()) {
      if (part->parent() == recheck.device()) devices.push_back(part->id());
    }
  }
  for (const auto& device : devices) {
    state_.inventory.states().clear_faults(device);
    state_.inventory.forget_gone(device);
    for (auto& file : state_.faults.clear(device))
      state_.step.actions.emplace_back(DropBitstream{std::move(file)});
  }
  parts_->reporter.publish({.inventory = true});
  state_.step.actions.emplace_back(Rediscover{let_go()});
}

void Node::handle_relayed(ConnectionId connection, const pb::Envelope& request) {
  const Container* container = state_.containers.find(id_of(container_of(request)));
  const bool unfinished = container != nullptr && !container->record.has_result();
  auto& actions = state_.step.actions;
  if (request.has_read_files()) {
    actions.emplace_back(ServeFiles{connection, request.request_id(), request.read_files()});
  } else if (request.has_read_output()) {
    actions.emplace_back(
        ServeOutput{connection, request.request_id(), request.read_output(), unfinished});
  } else if (unfinished) {
    actions.emplace_back(ForwardToShim{connection, request});
  } else {
    pb::Envelope answer;
    answer.set_request_id(request.request_id());
    answer.mutable_input_taken()->set_ended(true);
    state_.link.send(std::move(answer), state_.step);
  }
}

NodeStep Node::on_answer(ConnectionId connection, std::uint64_t request_id, pb::Envelope answer) {
  if (!state_.link.is_open(connection)) return {};
  answer.set_request_id(request_id);
  state_.link.send(std::move(answer), state_.step);
  return take_step();
}

NodeStep Node::on_tick(Now now) {
  state_.link.close_if_silent(now, state_.step);
  parts_->failures.retry_starts_and_probes();
  parts_->starts.give_up_on_drivers();
  parts_->health.run_if_due(now);
  state_.link.send_heartbeat(state_.step);
  return take_step();
}

// ---- The machine and its devices ----

NodeStep Node::on_disk(Disk disk) {
  if (std::exchange(state_.disk, disk) == disk) return {};
  if (disk == Disk::ok) {
    log_info(state_.step, "the disk has room again", Remedy::regained_disk);
  } else {
    log_warning(state_.step, std::string(kDiskFullWarning));
  }
  parts_->reporter.publish_status();
  return take_step();
}

NodeStep Node::on_discovery(pb::Discovery found) {
  const bool was_discovering = state_.inventory.discovering();
  const auto change = state_.inventory.merge(std::move(found), devices_held_in(state_.capacity));
  if (change == Inventory::Change::telemetry) parts_->reporter.publish_telemetry();
  if (change != Inventory::Change::record) return take_step();
  parts_->reporter.publish({.inventory = true});
  for (auto& [id, container] : state_.containers) {
    if (container.is<phase::Live>()) {
      refresh_rules(container, /*unchanged=*/false);
      parts_->memory.follow(container);
    }
    if (container.is<phase::CleaningUp>() && was_discovering) parts_->endings.clean_up(container);
  }
  parts_->starts.admit_waiting();
  parts_->drained.update();
  return take_step();
}

NodeStep Node::on_bitstream_read(ContainerId id, Expected<Bitstream> bitstream) {
  parts_->starts.take_bitstream(id, std::move(bitstream));
  return take_step();
}

NodeStep Node::on_work_done(const pb::DeviceWork& work) {
  const ContainerId id = id_of(work.assignment());
  Container* container = state_.containers.find(id);
  if (work.action() == pb::DeviceWork::MEASURE_MEMORY) {
    parts_->memory.take(work);
  } else if (id.job == kProbeJob) {
    parts_->failures.take_device_probe(work);
  } else if (container == nullptr) {
    return {};
  } else if (work.action() == pb::DeviceWork::LIMIT_MEMORY) {
    parts_->starts.take_limited(*container, work);
  } else if (work.action() == pb::DeviceWork::CLEAN_UP) {
    parts_->endings.take_cleaned(*container, work);
  } else {
    parts_->starts.take_prepared(*container, work);
  }
  return take_step();
}

NodeStep Node::on_cgroup_made(ContainerId id, const Expected<std::string>& cgroup) {
  if (Container* container = state_.containers.find(id))
    parts_->starts.take_cgroup(*container, cgroup);
  return take_step();
}

NodeStep Node::on_measurement_due() {
  parts_->memory.measure();
  return take_step();
}

NodeStep Node::on_script_done(const RunScript& script, const Expected<>& outcome, Now now) {
  if (script.kind == RunScript::Kind::health_check) {
    parts_->health.take(outcome, now);
    parts_->starts.admit_waiting();
    return take_step();
  }
  const Expected<> prolog = script.kind == RunScript::Kind::prolog ? outcome : Expected<>();
  for (const ContainerId id : parts_->scripts.take(script, outcome)) {
    Container& container = *state_.containers.find(id);
    if (container.is<phase::CleaningUp>()) {
      parts_->endings.finish(container);
    } else {
      parts_->starts.take_script(container, prolog);
    }
  }
  return take_step();
}

// ---- The outcomes of StartContainer and ProbeNode ----

NodeStep Node::on_started(ContainerId id, pb::ContainerProcess process) {
  Container* container = state_.containers.find_live(id);
  if (container == nullptr) return {};
  container->process = std::move(process);
  if (std::exchange(container->as<phase::Live>()->postponements, 0) > 0) container->note.clear();
  parts_->reporter.report(*container);
  container->record.set_started(true);
  parts_->reporter.store(*container);
  parts_->memory.follow(*container);
  return take_step();
}

NodeStep Node::on_start_failed(ContainerId id, std::string reason) {
  if (Container* container = state_.containers.find_live(id))
    parts_->failures.blame_job(*container, std::move(reason));
  return take_step();
}

NodeStep Node::on_start_broke(ContainerId id, std::string reason) {
  if (Container* container = state_.containers.find_live(id))
    parts_->failures.suspect_node(*container, std::move(reason));
  return take_step();
}

NodeStep Node::on_start_postponed(StartContainer effect, const std::string& reason) {
  if (Container* container = state_.containers.find_live(id_of(effect.launch.assignment())))
    parts_->failures.postpone(*container, std::move(effect), reason);
  return take_step();
}

NodeStep Node::on_port_taken(ContainerId id) {
  if (Container* container = state_.containers.find_live(id))
    parts_->failures.refuse_for_port(*container);
  return take_step();
}

NodeStep Node::on_probed(const Expected<>& outcome, bool only_images) {
  parts_->failures.take_node_probe(outcome, only_images);
  return take_step();
}

// ---- Live containers ----

void Node::watch(Container& container, Finding finding) {
  const bool needs_shim = finding == Finding::shim_dead;
  if (needs_shim && container.note.empty()) {
    parts_->reporter.set_note(container, "its shim was killed, so its exit code may be unknown");
    log_warning(state_.step, about(container.id(), container.note), Remedy::replaced_shim);
  }
  state_.step.actions.emplace_back(WatchContainer{
      container.id(), state_.inventory.numbers_of(container.record.assignment()), needs_shim});
  parts_->memory.follow(container);
}

NodeStep Node::on_progress(ContainerId id, std::string note, const std::string& image_digest) {
  Container* container = state_.containers.find_live(id);
  if (container == nullptr || container->as<phase::Live>()->stuck) return {};
  if (!image_digest.empty()) container->image_digest = image_digest;
  parts_->reporter.set_note(*container, std::move(note));
  return take_step();
}

NodeStep Node::on_stuck(ContainerId id) {
  Container* container = state_.containers.find_live(id);
  if (container == nullptr || container->as<phase::Live>()->stuck) return {};
  container->as<phase::Live>()->stuck = true;
  container->note = "some of its processes cannot be killed; its devices are withheld";
  log_warning(state_.step, about(id, container->note));
  parts_->reporter.publish_status();
  parts_->reporter.report(*container);
  return take_step();
}

NodeStep Node::on_shim_gone(const Evidence& evidence) {
  Container* container = state_.containers.find_live(evidence.id);
  if (container == nullptr || !container->as<phase::Live>()->start_failure.empty()) return {};
  Recovery recovery = judge(&container->record, evidence, state_.settings.boot_id);
  if (recovery.process) container->process = recovery.process;
  if (!recovery.image_digest.empty()) container->image_digest = recovery.image_digest;
  if (recovery.record.result().outcome() == pb::ContainerResult::REFUSED) {
    parts_->failures.suspect_node(*container, recovery.record.result().reason());
  } else if (recovery.record.has_result()) {
    parts_->endings.end(*container, recovery.record.result());
  } else if (recovery.finding == Finding::never_started) {
    parts_->failures.suspect_node(*container, "its shim ended before starting it");
  } else {
    watch(*container, recovery.finding);
  }
  return take_step();
}

void Node::refresh_rules(Container& container, bool unchanged) {
  std::optional<DeviceRules>& in_force = container.as<phase::Live>()->rules;
  // Rules that are made from partial knowledge could open what the ones in force deny.
  const bool inventory_lost = !in_force && !state_.inventory.covers_running_containers();
  if (container.record.devices_unknown() || inventory_lost) return;
  DeviceRules rules = state_.inventory.rules_for(container.record.assignment());
  if (in_force == rules) return;
  in_force = rules;
  state_.step.actions.emplace_back(
      ApplyRules{container.id(), std::move(rules), unchanged, container.record.cores()});
}

NodeStep Node::on_rules_failed(ContainerId id, const std::string& error) {
  if (state_.faults.note_rules(id, state_.containers.find_live(id) != nullptr ? error : ""))
    parts_->reporter.publish_fault();
  return take_step();
}

NodeStep Node::on_rules_repaired(ContainerId id, const std::string& fault, Now now) {
  const auto text =
      fmt::format("repaired the device rules of container {}: {}", to_string(id), fault);
  log_warning(state_.step, text, Remedy::repaired_rules);
  state_.self.note_rule_repair(now.wall_ms, text, state_.step.writes);
  parts_->reporter.publish_status();
  return take_step();
}

}  // namespace berth::core
