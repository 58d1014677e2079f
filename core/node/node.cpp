#include "core/node/node.hpp"

#include <fmt/format.h>

#include "core/model/telemetry.hpp"
#include "core/node/clean_up.hpp"
#include "core/node/environment.hpp"
#include "core/node/node_status.hpp"

namespace berth::core {
namespace {

/// The exit code of a job that Berth itself could not start.
constexpr int kStartFailedCode = 125;
/// Five minutes of ticks. A start that has to wait longer is left to the scheduler to place again.
constexpr int kMaxPostponements = 150;
constexpr const char* kStoppedBeforeStart = "stopped before it started";

pb::User user_of_node(const pb::NodeStatus& machine) {
  pb::User user;
  user.set_uid(machine.only_uid());
  user.set_name(machine.has_only_uid() ? machine.only_user() : "root");
  return user;
}

std::string about(ContainerId id, const std::string& text) {
  return fmt::format("container {}: {}", to_string(id), text);
}

}  // namespace

// ---- Start-up ----

Node::Node(NodeSettings settings, std::span<const pb::Record> records,
           const std::vector<Evidence>& evidence, NodeStep& first_step)
    : settings_(std::move(settings)),
      self_(records, settings_.name),
      inventory_(recover_inventory(records, evidence, settings_.boot_id, settings_.plugins)),
      faults_(user_of_node(settings_.machine)) {
  std::vector<Recovery> plan = plan_recovery(containers_in(records), evidence, settings_.boot_id);
  self_.note_start(settings_.started_at, summary_of(plan), step_.writes);
  for (auto& recovery : plan) recover(std::move(recovery));
  publish_status();
  first_step = take_step();
}

void Node::recover(Recovery recovery) {
  const ContainerId id = id_of(recovery.record.assignment());
  const Finding finding = recovery.finding;
  const auto [found, action] = describe(recovery);
  step_.actions.emplace_back(
      Log{finding != Finding::alive && finding != Finding::ended,
          fmt::format("recovery: container {} {}; {}", to_string(id), found, action)});
  if (finding == Finding::debris) {
    step_.actions.emplace_back(RetireContainer{id});
    return;
  }
  Container& container = containers_.add(std::move(recovery.record));
  container.process = std::move(recovery.process);
  container.image_digest = std::move(recovery.image_digest);
  if (finding != Finding::alive) store(container);
  if (container.record.has_result() && container.record.awaiting_clean_up().empty()) {
    container.phase = phase::Ended{};
  } else if (container.record.has_result()) {
    container.phase = phase::CleaningUp{};
    clean_up(container);
  } else {
    capacity_.add_container(container.record.assignment());
    if (finding == Finding::never_started) return;
    container.phase = phase::Live{};
    refresh_rules(container, /*unchanged=*/true);
    watch(container, finding);
  }
}

// ---- The scheduler ----

NodeStep Node::on_connected(ConnectionId connection, Now now) {
  link_.open(connection, self_.begin_epoch(now, step_.writes), now);
  pb::Envelope envelope;
  auto& hello = *envelope.mutable_node_hello();
  hello.set_name(settings_.name);
  hello.set_instance(settings_.instance);
  hello.set_cluster_id(self_.record().cluster_id());
  hello.set_incarnation(self_.record().incarnation());
  hello.set_highest_job(self_.record().highest_job());
  *hello.mutable_status() = status_with_telemetry();
  for (const auto& [id, container] : containers_) {
    auto& entry = *hello.add_containers() = report_of(container);
    if (container.record.has_outline()) *entry.mutable_outline() = container.record.outline();
  }
  link_.send(std::move(envelope), step_);
  return take_step();
}

void Node::on_disconnected(ConnectionId connection) {
  link_.note_closed(connection);
}

NodeStep Node::on_message(ConnectionId connection, const pb::Envelope& envelope, Now now) {
  if (!link_.accept(connection, envelope, now, step_)) return take_step();
  switch (envelope.body_case()) {
    case pb::Envelope::kWelcome:
      link_.note_welcome(envelope.welcome(), step_);
      self_.note_welcome(envelope.welcome(), step_.writes);
      break;
    case pb::Envelope::kFailure:
      link_.note_refusal(envelope.failure(), step_);
      self_.skip_epochs_to(envelope.failure().last_epoch());
      break;
    case pb::Envelope::kLaunch:
      handle_launch(envelope.launch(), now);
      break;
    case pb::Envelope::kStop:
      handle_stop(envelope.stop());
      break;
    case pb::Envelope::kResultStored:
      handle_result_stored(id_of(envelope.result_stored()));
      break;
    case pb::Envelope::kRecheck:
      handle_recheck(envelope.recheck());
      break;
    case pb::Envelope::kDetach:
      if (const Container* container = containers_.find_live(id_of(envelope.detach())))
        step_.actions.emplace_back(DetachReader{container->id()});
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

void Node::handle_launch(const pb::Launch& launch, Now now) {
  // Even a repeated launch's files are kept, since the launches after it count on them.
  containers_.keep_files(launch);
  Container* container = containers_.find(id_of(launch.assignment()));
  if (container == nullptr) {
    pb::ContainerRecord record;
    *record.mutable_assignment() = launch.assignment();
    if (launch.has_outline()) *record.mutable_outline() = launch.outline();
    record.set_boot_id(settings_.boot_id);
    record.set_accepted_at(now.wall_ms);
    container = &containers_.add(std::move(record));
  } else if (container->is<phase::AwaitingLaunch>()) {
    // A scheduler that was restored from a backup may confirm it with other devices.
    *container->record.mutable_assignment() = launch.assignment();
  } else {
    return;
  }
  phase::AwaitingDevices waiting{launch};
  StagedFiles().Swap(waiting.launch.mutable_files());  // Clearing them would keep their memory.
  container->phase = std::move(waiting);
  if (!inventory_.discovering()) admit(*container);
}

void Node::handle_stop(const pb::Stop& stop) {
  Container* container = containers_.find(id_of(stop.container()));
  if (container == nullptr || container->record.has_result()) return;
  if (auto* live = container->as<phase::Live>(); live != nullptr && !live->postponed) {
    live->stop_ordered = true;  // Its start may yet come back postponed.
    step_.actions.emplace_back(StopContainer{container->id(), stop.order()});
  } else if (auto* preparing = container->as<phase::Preparing>()) {
    preparing->work.stop();
    continue_preparing(*container);
  } else {
    end_unstarted(*container, pb::ContainerResult::STOPPED, kStoppedBeforeStart);
  }
}

void Node::handle_result_stored(ContainerId id) {
  const Container* container = containers_.find(id);
  if (container == nullptr || !container->is<phase::Ended>()) return;
  // A record that cannot be erased needs its folder, or it could pass for one that never started.
  if (disk_ == Disk::unwritable) return;
  *erase(step_.writes).mutable_container() = container->record;
  step_.actions.emplace_back(RetireContainer{id, container->record.result().files_kept() > 0});
  containers_.erase(id);
}

void Node::handle_recheck(const pb::Recheck& recheck) {
  inventory_.states().clear_faults(recheck.device());
  for (auto& file : faults_.clear(recheck.device()))
    step_.actions.emplace_back(DropBitstream{std::move(file)});
  publish({.inventory = true});
  step_.actions.emplace_back(Rediscover{});
}

void Node::handle_relayed(ConnectionId connection, const pb::Envelope& request) {
  const Container* container = containers_.find(id_of(container_of(request)));
  const bool unfinished = container != nullptr && !container->record.has_result();
  if (request.has_read_files()) {
    step_.actions.emplace_back(ServeFiles{connection, request.request_id(), request.read_files()});
  } else if (request.has_read_output()) {
    step_.actions.emplace_back(
        ServeOutput{connection, request.request_id(), request.read_output(), unfinished});
  } else if (unfinished) {
    step_.actions.emplace_back(ForwardToShim{connection, request});
  } else {
    pb::Envelope answer;
    answer.set_request_id(request.request_id());
    answer.mutable_input_taken()->set_ended(true);
    link_.send(std::move(answer), step_);
  }
}

NodeStep Node::on_answer(ConnectionId connection, std::uint64_t request_id, pb::Envelope answer) {
  if (!link_.is_open(connection)) return {};
  answer.set_request_id(request_id);
  link_.send(std::move(answer), step_);
  return take_step();
}

NodeStep Node::on_tick(Now now) {
  link_.close_if_silent(now, step_);
  retry_starts_and_probes();
  link_.send_heartbeat(step_);
  return take_step();
}

void Node::retry_starts_and_probes() {
  for (auto& [id, container] : containers_) {
    auto* live = container.as<phase::Live>();
    if (live == nullptr || !live->postponed) continue;
    const std::unique_ptr<StartContainer> start = std::move(live->postponed);
    start->rules = inventory_.rules_for(container.record.assignment());
    step_.actions.emplace_back(std::move(*start));
  }
  auto due = faults_.take_due();
  if (due.node) step_.actions.emplace_back(*due.node);
  for (auto& work : due.devices) {
    // The device may have another address by now.
    if (const auto* device = inventory_.find(work.device().id())) *work.mutable_device() = *device;
    step_.actions.emplace_back(WorkOnDevice{std::move(work)});
  }
}

// ---- The machine and its devices ----

NodeStep Node::on_disk(Disk disk) {
  if (std::exchange(disk_, disk) == disk) return {};
  if (disk == Disk::ok) {
    log_info(step_, "the disk has room again");
  } else {
    log_warning(step_, std::string(kDiskFullWarning));
  }
  publish_status();
  return take_step();
}

NodeStep Node::on_discovery(pb::Discovery found) {
  const bool was_discovering = inventory_.discovering();
  const Inventory::Change change = inventory_.merge(std::move(found), owned_devices());
  if (change == Inventory::Change::telemetry) {
    pb::Envelope envelope;
    *envelope.mutable_telemetry() = inventory_.telemetry();
    link_.send(std::move(envelope), step_);
  }
  if (change != Inventory::Change::record) return take_step();
  publish({.inventory = true});
  for (auto& [id, container] : containers_) {
    if (container.is<phase::Live>()) refresh_rules(container, /*unchanged=*/false);
    if (container.is<phase::CleaningUp>() && was_discovering) clean_up(container);
    if (container.is<phase::AwaitingDevices>() && !inventory_.discovering()) admit(container);
  }
  return take_step();
}

NodeStep Node::on_bitstream_read(ContainerId id, Expected<Bitstream> bitstream) {
  Container* container = containers_.find(id);
  auto* preparing = container == nullptr ? nullptr : container->as<phase::Preparing>();
  if (preparing == nullptr) {
    // The container was stopped meanwhile.
    if (bitstream) step_.actions.emplace_back(DropBitstream{bitstream->file});
    return take_step();
  }
  if (bitstream) {
    publish(preparing->work.begin(std::move(*bitstream), inventory_, step_));
  } else {
    preparing->work.note_failure(bitstream.error().message);
  }
  continue_preparing(*container);
  return take_step();
}

NodeStep Node::on_work_done(const pb::DeviceWork& work) {
  const ContainerId id = id_of(work.assignment());
  if (id.job == kProbeJob) take_probed(work);
  Container* container = containers_.find(id);
  if (container == nullptr) return take_step();
  auto* preparing = container->as<phase::Preparing>();
  if (preparing != nullptr && preparing->work.awaits(work)) {
    publish(preparing->work.take(work, inventory_, faults_, step_));
    continue_preparing(*container);
  } else if (container->is<phase::CleaningUp>() && awaits_clean_up(container->record, work)) {
    publish({.inventory = finish_clean_up(work, container->record, inventory_.states(), step_)});
    if (container->record.awaiting_clean_up().empty()) finish(*container);
  }
  return take_step();
}

void Node::take_probed(const pb::DeviceWork& work) {
  const std::string& device = work.device().id();
  const std::string before = faults_.of_device(device);
  auto outcome = faults_.take_probed(work);
  if (outcome.next_step) step_.actions.emplace_back(WorkOnDevice{std::move(*outcome.next_step)});
  if (!outcome.spare_bitstream.empty())
    step_.actions.emplace_back(DropBitstream{outcome.spare_bitstream});
  if (outcome.recovered) log_info(step_, device + " is in service again");
  if (faults_.of_device(device) != before) publish_status();
}

std::set<std::string> Node::owned_devices() const {
  std::set<std::string> owned;
  for (const auto& [id, assignment] : capacity_.containers()) {
    for (const auto& share : assignment.devices()) owned.insert(share.id());
  }
  return owned;
}

// ---- Starting a container ----

/// Checks the scheduler's choice of devices, stores it, and begins to prepare them.
void Node::admit(Container& container) {
  const auto& assignment = container.record.assignment();
  capacity_.remove(container.id());  // One that was stored before a restart holds its old share.
  if (const auto fits = capacity_.check(assignment); !fits) {
    const auto reason = fmt::format("{} refused it: {}", settings_.name, fits.error().message);
    log_warning(step_, about(container.id(), reason));
    end_unstarted(container, pb::ContainerResult::REFUSED, reason, !faults_.of_node().empty());
    return;
  }
  capacity_.add_container(assignment);
  plan_clean_up(inventory_, container.record);
  store(container);
  self_.note_job(container.id().job, step_.writes);

  Preparation work(std::move(container.as<phase::AwaitingDevices>()->launch));
  auto read = work.bitstream_to_read(inventory_);
  if (!read) publish(work.begin({}, inventory_, step_));
  container.phase = phase::Preparing{std::move(work)};
  if (read) {
    set_note(container, "reading the bitstream " + read->name);
    step_.actions.emplace_back(std::move(*read));
  } else {
    continue_preparing(container);
  }
}

/// Reports the work that is under way or, once there is none, starts or ends the container.
void Node::continue_preparing(Container& container) {
  Preparation& work = container.as<phase::Preparing>()->work;
  if (work.is_working()) {
    set_note(container, work.progress());
    return;
  }
  const Bitstream& bitstream = work.bitstream();
  if (!bitstream.file.empty() && !faults_.needs_bitstream(bitstream.file))
    step_.actions.emplace_back(DropBitstream{bitstream.file});
  if (work.stopped()) {
    end_unstarted(container, pb::ContainerResult::STOPPED, kStoppedBeforeStart);
  } else if (!work.failure().empty()) {
    log_warning(step_, about(container.id(), work.failure()));
    const auto outcome =
        work.device_at_fault() ? pb::ContainerResult::REFUSED : pb::ContainerResult::START_FAILED;
    end_unstarted(container, outcome, work.failure(), work.device_at_fault());
  } else {
    container.record.set_bitstream_sha256(bitstream.sha256);
    if (!bitstream.sha256.empty()) store(container);
    run(container, work.take_launch());
  }
}

void Node::run(Container& container, pb::Launch launch) {
  const auto& assignment = container.record.assignment();
  const bool in_image = !launch.image().empty();
  StartContainer start{.environment = job_environment(launch, inventory_),
                       .rules = inventory_.rules_for(assignment),
                       .own_devices = inventory_.numbers_of(assignment),
                       .files = containers_.files_of(container.id().job)};
  for (const auto& share : assignment.devices()) {
    const auto* device = in_image ? inventory_.find(share.id()) : nullptr;
    if (device != nullptr) start.devices.push_back(*device);
  }
  container.phase = phase::Live{.rules = start.rules, .probe = {launch.staged(), in_image}};
  container.note.clear();
  start.launch = std::move(launch);
  start.launch.clear_environment();
  step_.actions.emplace_back(std::move(start));
}

NodeStep Node::on_started(ContainerId id, pb::ContainerProcess process) {
  Container* container = containers_.find_live(id);
  if (container == nullptr) return {};
  container->process = std::move(process);
  int& postponements = container->as<phase::Live>()->postponements;
  if (postponements > 0) container->note.clear();
  postponements = 0;
  report(*container);
  container->record.set_started(true);
  store(*container);
  return take_step();
}

NodeStep Node::on_start_failed(ContainerId id, std::string reason) {
  Container* container = containers_.find_live(id);
  if (container == nullptr) return {};
  log_warning(step_, fmt::format("container {} could not start: {}", to_string(id), reason));
  end_unstarted(*container, pb::ContainerResult::START_FAILED, std::move(reason));
  return take_step();
}

NodeStep Node::on_start_broke(ContainerId id, std::string reason) {
  if (Container* container = containers_.find_live(id)) suspect_node(*container, std::move(reason));
  return take_step();
}

/// The node goes out of service only if its own probe fails too, so that nothing in a job can take
/// it out. The container's result waits for the probe, or the scheduler would send the task
/// straight back to this node.
void Node::suspect_node(Container& container, std::string reason) {
  log_warning(step_,
              fmt::format("container {} could not start: {}", to_string(container.id()), reason));
  reason = fmt::format("{} could not start it: {}", settings_.name, reason);
  if (disk_ != Disk::ok || !faults_.of_node().empty()) {
    end_unstarted(container, pb::ContainerResult::REFUSED, std::move(reason), true);
    return;
  }
  phase::Live& live = *container.as<phase::Live>();
  live.start_failure = std::move(reason);
  if (const auto probe = faults_.begin_probe(live.probe)) step_.actions.emplace_back(*probe);
}

NodeStep Node::on_probed(const Expected<>& outcome, bool only_images) {
  const std::string before = faults_.of_node();
  const std::string images_before = faults_.of_images();
  faults_.end_probe(outcome, only_images);
  publish_fault(before);
  if (faults_.of_images() != images_before) publish_status();
  for (auto& [id, container] : containers_) {
    const auto* live = container.as<phase::Live>();
    if (live != nullptr && !live->start_failure.empty())
      end_unstarted(container, pb::ContainerResult::REFUSED, live->start_failure, !outcome);
  }
  return take_step();
}

NodeStep Node::on_start_postponed(StartContainer effect, const std::string& reason) {
  Container* container = containers_.find_live(id_of(effect.launch.assignment()));
  if (container == nullptr) return {};
  phase::Live& live = *container->as<phase::Live>();
  if (++live.postponements > kMaxPostponements) {
    end_unstarted(*container, pb::ContainerResult::REFUSED,
                  fmt::format("{} could not start it: {}", settings_.name, reason));
  } else if (live.stop_ordered) {
    end_unstarted(*container, pb::ContainerResult::STOPPED, kStoppedBeforeStart);
  } else {
    live.postponed = std::make_unique<StartContainer>(std::move(effect));
    if (auto note = "its start waits: " + reason; note != container->note)
      set_note(*container, std::move(note));
  }
  return take_step();
}

NodeStep Node::on_port_taken(ContainerId id) {
  Container* container = containers_.find_live(id);
  if (container == nullptr) return {};
  auto reason = fmt::format("{} refused it: port {} is in use", settings_.name,
                            container->record.assignment().port());
  log_info(step_, about(id, reason));
  end_unstarted(*container, pb::ContainerResult::REFUSED, std::move(reason));
  return take_step();
}

// ---- Live containers ----

void Node::watch(Container& container, Finding finding) {
  const bool needs_shim = finding == Finding::shim_dead;
  if (needs_shim && container.note.empty()) {
    container.note = "its shim was killed, so its exit code may be unknown";
    log_warning(step_, about(container.id(), container.note));
    report(container);
  }
  step_.actions.emplace_back(WatchContainer{
      container.id(), inventory_.numbers_of(container.record.assignment()), needs_shim});
}

NodeStep Node::on_progress(ContainerId id, std::string note, const std::string& image_digest) {
  Container* container = containers_.find_live(id);
  if (container == nullptr || container->as<phase::Live>()->stuck) return {};
  if (!image_digest.empty()) container->image_digest = image_digest;
  set_note(*container, std::move(note));
  return take_step();
}

NodeStep Node::on_stuck(ContainerId id) {
  Container* container = containers_.find_live(id);
  if (container == nullptr || container->as<phase::Live>()->stuck) return {};
  container->as<phase::Live>()->stuck = true;
  container->note = "some of its processes cannot be killed; its devices are withheld";
  log_warning(step_, about(id, container->note));
  publish_status();
  report(*container);
  return take_step();
}

NodeStep Node::on_shim_gone(const Evidence& evidence) {
  Container* container = containers_.find_live(evidence.id);
  if (container == nullptr || !container->as<phase::Live>()->start_failure.empty()) return {};
  Recovery recovery = judge(&container->record, evidence, settings_.boot_id);
  if (recovery.process) container->process = recovery.process;
  if (!recovery.image_digest.empty()) container->image_digest = recovery.image_digest;
  if (recovery.record.result().outcome() == pb::ContainerResult::REFUSED) {
    suspect_node(*container, recovery.record.result().reason());
  } else if (recovery.record.has_result()) {
    end(*container, recovery.record.result());
  } else if (recovery.finding == Finding::never_started) {
    suspect_node(*container, "its shim ended before starting it");
  } else {
    watch(*container, recovery.finding);
  }
  return take_step();
}

void Node::refresh_rules(Container& container, bool unchanged) {
  std::optional<DeviceRules>& in_force = container.as<phase::Live>()->rules;
  // Rules that are made from partial knowledge could open what the ones in force deny.
  const bool inventory_lost = !in_force && !inventory_.covers_running_containers();
  if (container.record.devices_unknown() || inventory_lost) return;
  DeviceRules rules = inventory_.rules_for(container.record.assignment());
  if (in_force == rules) return;
  in_force = rules;
  step_.actions.emplace_back(ApplyRules{container.id(), std::move(rules), unchanged});
}

NodeStep Node::on_rules_failed(ContainerId id, const std::string& error) {
  const std::string before = faults_.of_node();
  if (faults_.note_rules(id, containers_.find_live(id) != nullptr ? error : ""))
    publish_fault(before);
  return take_step();
}

NodeStep Node::on_rules_repaired(ContainerId id, const std::string& fault, Now now) {
  const auto text =
      fmt::format("repaired the device rules of container {}: {}", to_string(id), fault);
  log_warning(step_, text);
  self_.note_rule_repair(now.wall_ms, text, step_.writes);
  publish_status();
  return take_step();
}

// ---- Ending a container ----

void Node::end_unstarted(Container& container, pb::ContainerResult::Outcome outcome,
                         std::string reason, bool node_at_fault) {
  pb::ContainerResult result;
  result.set_node_at_fault(node_at_fault);
  result.set_outcome(outcome);
  result.set_reason(std::move(reason));
  result.set_output_bytes(0);
  if (outcome == pb::ContainerResult::START_FAILED) result.set_exit_code(kStartFailedCode);
  end(container, std::move(result));
}

void Node::end(Container& container, pb::ContainerResult result) {
  // A record that was rebuilt from the container's manifest lacks the list that `admit` made.
  if (container.is<phase::Live>()) plan_clean_up(inventory_, container.record);
  container.phase = phase::CleaningUp{};
  container.note.clear();
  if (const std::string before = faults_.of_node(); faults_.note_rules(container.id(), ""))
    publish_fault(before);
  *container.record.mutable_result() = std::move(result);
  store(container);
  if (container.record.awaiting_clean_up().empty()) {
    finish(container);
  } else {
    clean_up(container);
  }
  step_.actions.emplace_back(UnwatchContainer{container.id(), disk_ != Disk::unwritable});
}

void Node::clean_up(Container& container) {
  capacity_.add_container(container.record.assignment());
  // After a restart a device may have another address, so this is called again once that is known.
  if (inventory_.discovering()) return;
  order_clean_up(inventory_, container.record, step_);
  if (const auto& devices = container.record.awaiting_clean_up(); devices.empty()) {
    finish(container);
  } else {
    set_note(container, fmt::format("it has ended; {} {}", verb_of(pb::DeviceWork::CLEAN_UP),
                                    fmt::join(devices, ", ")));
  }
}

/// Frees the container's share of the node, and gives the scheduler its result.
void Node::finish(Container& container) {
  container.phase = phase::Ended{};
  container.note.clear();
  capacity_.remove(container.id());
  if (container.withholds) publish_status();
  report(container);
}

// ---- Storing changes, and telling the scheduler of them ----

void Node::store(const Container& container) {
  *put(step_.writes).mutable_container() = container.record;
}

void Node::set_note(Container& container, std::string note) {
  container.note = std::move(note);
  report(container);
}

void Node::report(const Container& container) {
  pb::Envelope envelope;
  *envelope.mutable_container_report() = report_of(container);
  link_.send(std::move(envelope), step_);
}

void Node::publish(DeviceChanges changes) {
  if (changes.inventory) *put(step_.writes).mutable_inventory() = inventory_.record();
  if (changes.inventory || changes.service_faults) publish_status();
}

/// Logs and publishes the fault of the whole node, unless it is the same as `before`.
void Node::publish_fault(const std::string& before) {
  const std::string fault = faults_.of_node();
  if (fault == before) return;
  if (fault.empty()) {
    log_info(step_, "the node is in service again");
  } else {
    log_warning(step_, "the node is out of service: " + fault);
  }
  publish_status();
}

/// Launches are checked against the same status that the scheduler is sent here.
void Node::publish_status() {
  StatusSources sources{settings_.machine, self_.record(), inventory_, faults_, disk_};
  for (auto& [id, container] : containers_) {
    const auto* live = container.as<phase::Live>();
    if (live == nullptr) continue;
    auto reasons = withheld_by(container.record, live->stuck, inventory_);
    container.withholds = !reasons.empty();
    sources.withheld.merge(reasons);
  }
  capacity_.set_status(status_of(sources));
  pb::Envelope envelope;
  *envelope.mutable_node_status() = status_with_telemetry();
  link_.send(std::move(envelope), step_);
}

pb::NodeStatus Node::status_with_telemetry() const {
  pb::NodeStatus status = capacity_.status();
  show_telemetry(inventory_.telemetry(), status);
  return status;
}

}  // namespace berth::core
