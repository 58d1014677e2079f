#include "core/node/node.hpp"

#include <algorithm>

#include "core/node/environment.hpp"

namespace berth::core {
namespace {

/// The exit code of a job that Berth itself could not start.
constexpr int kStartFailedCode = 125;
/// Five minutes of ticks. A start that has to wait longer is left to the scheduler to place again.
constexpr int kMaxPostponements = 150;

pb::InventoryRecord stored_inventory(std::span<const pb::Record> records,
                                     const std::vector<Evidence>& evidence,
                                     const std::string& boot_id) {
  const auto stored = std::ranges::find_if(records, &pb::Record::has_inventory);
  auto inventory = stored == records.end() ? pb::InventoryRecord() : stored->inventory();
  const auto runs = [](const Evidence& found) { return found.shim_alive || found.processes_alive; };
  // With nothing running, every rule from now on is made from this inventory, however little it
  // has.
  if (std::ranges::none_of(evidence, runs)) {
    inventory.set_partial(false);
    if (inventory.boot_id().empty()) inventory.set_boot_id(boot_id);
  }
  return inventory;
}

std::set<std::string> stored_owned_devices(std::span<const pb::Record> records) {
  std::set<std::string> owned;
  for (const auto& record : records) {
    for (const auto& share : record.container().assignment().devices()) owned.insert(share.id());
  }
  return owned;
}

/// "restarted with 3 containers: 2 still running, 1 ended". Empty if there were none.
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
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [what, count] : counts) parts.push_back(fmt::format("{} {}", count, what));
  if (total == 0) return {};
  return fmt::format("restarted with {} container{}: {}", total, total == 1 ? "" : "s",
                     fmt::join(parts, ", "));
}

}  // namespace

// ---- Start-up ----

Node::Node(NodeSettings settings, std::span<const pb::Record> records,
           const std::vector<Evidence>& evidence, NodeStep& first_step)
    : settings_(std::move(settings)),
      inventory_(stored_inventory(records, evidence, settings_.boot_id), settings_.boot_id,
                 settings_.plugins, stored_owned_devices(records)) {
  std::vector<pb::ContainerRecord> stored;
  for (const auto& record : records) {
    if (record.has_node_self()) self_ = record.node_self();
    if (record.has_container()) stored.push_back(record.container());
  }
  self_.set_name(settings_.name);
  std::vector<Recovery> plan = plan_recovery(stored, evidence, settings_.boot_id);
  if (const std::string found = summary_of(plan); !found.empty()) {
    self_.set_recoveries(self_.recoveries() + 1);
    note_incident(pb::Incident::RECOVERY, settings_.started_at, found);
  }
  *put(step_.writes).mutable_node_self() = self_;
  for (auto& recovery : plan) recover(std::move(recovery));
  refresh_status();
  first_step = take_step();
}

void Node::recover(Recovery recovery) {
  const ContainerId id = id_of(recovery.record.assignment());
  const Finding finding = recovery.finding;
  log(fmt::format("recovery: container {} {}", to_string(id), describe(recovery)),
      finding != Finding::alive && finding != Finding::ended);
  if (finding == Finding::debris) {
    step_.actions.emplace_back(RetireContainer{id});
    return;
  }
  Container& container = containers_[id];
  container.record = std::move(recovery.record);
  container.process = std::move(recovery.process);
  container.image_digest = std::move(recovery.image_digest);
  if (finding != Finding::alive) *put(step_.writes).mutable_container() = container.record;
  if (container.record.has_result()) {
    container.phase = container.record.unreleased().empty() ? Phase::ended : Phase::releasing;
    if (container.phase == Phase::releasing) release_devices(container);
    return;
  }
  const auto& assignment = container.record.assignment();
  capacity_.hold(assignment);
  if (finding == Finding::never_started) {
    container.phase = Phase::awaiting_launch;
    return;
  }
  refresh_rules(id, container, true);
  watch(container, finding);
}

// ---- Containers ----

void Node::forget(ContainerId id) {
  containers_.erase(id);
  const auto sibling = containers_.lower_bound({.job = id.job});
  if (sibling == containers_.end() || sibling->first.job != id.job) files_.erase(id.job);
}

void Node::start(Container& container) {
  const auto& assignment = container.record.assignment();
  capacity_.release(id_of(assignment));
  if (const auto fits = capacity_.check(assignment); !fits) {
    const auto reason = fmt::format("{} refused it: {}", settings_.name, fits.error().message);
    log(fmt::format("container {}: {}", to_string(id_of(assignment)), reason), true);
    end_unstarted(container, pb::ContainerResult::REFUSED, reason, !faults_.of_node().empty());
    return;
  }
  capacity_.hold(assignment);
  note_releases(container.record);
  *put(step_.writes).mutable_container() = container.record;
  if (assignment.container().job() > self_.highest_job()) {
    self_.set_highest_job(assignment.container().job());
    *put(step_.writes).mutable_node_self() = self_;
  }
  prepare(container);
}

void Node::run(Container& container) {
  const auto& assignment = container.record.assignment();
  container.phase = Phase::live;
  container.note.clear();
  StartContainer effect{.environment = job_environment(container.launch, inventory_),
                        .rules = inventory_.rules_for(assignment),
                        .own_devices = inventory_.numbers_of(assignment)};
  if (const auto files = files_.find(id_of(assignment).job); files != files_.end())
    effect.files = files->second;
  for (const auto& share : assignment.devices()) {
    const auto* device = container.launch.image().empty() ? nullptr : inventory_.find(share.id());
    if (device != nullptr) effect.devices.push_back(*device);
  }
  container.probe = {container.launch.staged(), !container.launch.image().empty()};
  effect.launch = std::exchange(container.launch, {});
  effect.launch.clear_environment();
  container.rules = effect.rules;
  step_.actions.emplace_back(std::move(effect));
}

void Node::watch(Container& container, Finding finding) {
  const auto& assignment = container.record.assignment();
  const bool needs_shim = finding == Finding::shim_dead;
  if (needs_shim && container.note.empty()) {
    container.note = "its shim was killed, so its exit code may be unknown";
    log(fmt::format("container {}: {}", to_string(id_of(assignment)), container.note), true);
    report(container);
  }
  step_.actions.emplace_back(
      WatchContainer{id_of(assignment), inventory_.numbers_of(assignment), needs_shim});
}

void Node::end(Container& container, pb::ContainerResult result) {
  const ContainerId id = id_of(container.record.assignment());
  if (container.phase == Phase::live)
    note_releases(container.record);  // Its first record may be lost.
  container.phase = Phase::releasing;
  container.note.clear();
  container.postponed.reset();
  if (const std::string before = faults_.of_node(); faults_.note_rules(id, ""))
    announce_fault(before);
  *container.record.mutable_result() = std::move(result);
  *put(step_.writes).mutable_container() = container.record;
  if (container.record.unreleased().empty()) {
    finish(container);
  } else {
    release_devices(container);
  }
  step_.actions.emplace_back(ReleaseContainer{id, disk_ != Disk::unwritable});
}

void Node::finish(Container& container) {
  container.phase = Phase::ended;
  container.note.clear();
  capacity_.release(id_of(container.record.assignment()));
  if (container.withholds) refresh_status();
  report(container);
}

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

NodeStep Node::on_started(ContainerId id, pb::ContainerProcess process) {
  Container* container = live_container(id);
  if (container == nullptr) return {};
  container->process = std::move(process);
  if (std::exchange(container->postponements, 0) > 0) container->note.clear();
  report(*container);
  container->record.set_started(true);
  *put(step_.writes).mutable_container() = container->record;
  return take_step();
}

NodeStep Node::on_start_failed(ContainerId id, std::string reason) {
  Container* container = live_container(id);
  if (container == nullptr) return {};
  log(fmt::format("container {} could not start: {}", to_string(id), reason), true);
  end_unstarted(*container, pb::ContainerResult::START_FAILED, std::move(reason));
  return take_step();
}

NodeStep Node::on_start_broke(ContainerId id, std::string reason) {
  if (Container* container = live_container(id)) suspect_node(*container, std::move(reason));
  return take_step();
}

/// The node closes only if its own probe fails too, so that nothing in a job can close it. The
/// container's result waits for that, or the scheduler would send its task straight back.
void Node::suspect_node(Container& container, std::string reason) {
  const ContainerId id = id_of(container.record.assignment());
  log(fmt::format("container {} could not start: {}", to_string(id), reason), true);
  reason = fmt::format("{} could not start it: {}", settings_.name, reason);
  if (disk_ != Disk::ok || !faults_.of_node().empty()) {
    end_unstarted(container, pb::ContainerResult::REFUSED, std::move(reason), true);
    return;
  }
  container.broke = std::move(reason);
  if (const auto probe = faults_.begin_probe(container.probe)) step_.actions.emplace_back(*probe);
}

NodeStep Node::on_probed(const Expected<>& outcome, bool only_images) {
  const std::string before = faults_.of_node();
  const std::string images_before = faults_.of_images();
  faults_.end_probe(outcome, only_images);
  announce_fault(before);
  if (faults_.of_images() != images_before) refresh_status();
  for (auto& [id, container] : containers_) {
    if (container.phase == Phase::live && !container.broke.empty())
      end_unstarted(container, pb::ContainerResult::REFUSED, container.broke, !outcome);
  }
  return take_step();
}

NodeStep Node::on_start_postponed(StartContainer effect, const std::string& reason) {
  Container* container = live_container(id_of(effect.launch.assignment()));
  if (container == nullptr) return {};
  if (++container->postponements > kMaxPostponements) {
    end_unstarted(*container, pb::ContainerResult::REFUSED,
                  fmt::format("{} could not start it: {}", settings_.name, reason));
  } else if (container->preparation.stopped) {
    end_unstarted(*container, pb::ContainerResult::STOPPED, "stopped before it started");
  } else {
    container->postponed = std::make_unique<StartContainer>(std::move(effect));
    if (auto note = "its start waits: " + reason; note != container->note)
      set_note(*container, std::move(note));
  }
  return take_step();
}

/// Sends the starts that were postponed, and the probes that are due.
void Node::try_again() {
  for (auto& [id, container] : containers_) {
    if (!container.postponed) continue;
    container.postponed->rules = inventory_.rules_for(container.record.assignment());
    step_.actions.emplace_back(std::move(*std::exchange(container.postponed, nullptr)));
  }
  auto due = faults_.take_due();
  if (due.node) step_.actions.emplace_back(*due.node);
  for (auto& work : due.devices) {
    // The device may have another address by now.
    if (const auto* device = inventory_.find(work.device().id())) *work.mutable_device() = *device;
    step_.actions.emplace_back(WorkOnDevice{std::move(work)});
  }
}

NodeStep Node::on_port_taken(ContainerId id) {
  Container* container = live_container(id);
  if (container == nullptr) return {};
  auto reason = fmt::format("{} refused it: port {} is in use", settings_.name,
                            container->record.assignment().port());
  log(fmt::format("container {}: {}", to_string(id), reason));
  end_unstarted(*container, pb::ContainerResult::REFUSED, std::move(reason));
  return take_step();
}

NodeStep Node::on_progress(ContainerId id, std::string note, const std::string& image_digest) {
  Container* container = live_container(id);
  if (container == nullptr || container->stuck) return {};
  if (!image_digest.empty()) container->image_digest = image_digest;
  set_note(*container, std::move(note));
  return take_step();
}

NodeStep Node::on_stuck(ContainerId id) {
  Container* container = live_container(id);
  if (container == nullptr || container->stuck) return {};
  container->stuck = true;
  container->note = "some of its processes cannot be killed; its devices are withheld";
  log(fmt::format("container {}: {}", to_string(id), container->note), true);
  refresh_status();
  report(*container);
  return take_step();
}

NodeStep Node::on_shim_gone(const Evidence& evidence) {
  Container* container = live_container(evidence.id);
  if (container == nullptr || !container->broke.empty()) return {};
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

NodeStep Node::on_answer(ConnectionId connection, std::uint64_t request_id, pb::Envelope answer) {
  if (!link_ || link_->connection() != connection) return {};
  answer.set_request_id(request_id);
  send(std::move(answer));
  return take_step();
}

// ---- Small helpers ----

Node::Container* Node::live_container(ContainerId id) {
  const auto found = containers_.find(id);
  return found != containers_.end() && found->second.phase == Phase::live ? &found->second
                                                                          : nullptr;
}

std::set<std::string> Node::owned_devices() const {
  std::set<std::string> owned;
  for (const auto& [id, assignment] : capacity_.held()) {
    for (const auto& share : assignment.devices()) owned.insert(share.id());
  }
  return owned;
}

pb::ContainerReport Node::report_of(const Container& container) {
  pb::ContainerReport report;
  *report.mutable_assignment() = container.record.assignment();
  if (container.process) *report.mutable_process() = *container.process;
  if (container.phase == Phase::ended) *report.mutable_result() = container.record.result();
  report.set_note(container.note);
  report.set_image_digest(container.image_digest);
  report.set_bitstream_sha256(container.record.bitstream_sha256());
  *report.mutable_released() = container.record.released();
  report.set_awaiting_launch(container.phase == Phase::awaiting_launch ||
                             container.phase == Phase::awaiting_devices);
  return report;
}

void Node::report(const Container& container) {
  pb::Envelope envelope;
  *envelope.mutable_container_report() = report_of(container);
  send(std::move(envelope));
}

/// Nothing is kept while there is no connection: the next hello says it all.
void Node::send(pb::Envelope envelope) {
  if (link_) step_.actions.emplace_back(link_->send(std::move(envelope)));
}

void Node::log(std::string text, bool warning) {
  step_.actions.emplace_back(Log{warning, std::move(text)});
}

}  // namespace berth::core
