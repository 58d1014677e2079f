#include "tools/berth-sim/faults/machine.hpp"

#include "core/model/peers.hpp"

namespace berth::sim {
namespace {

using Kind = core::Incident::Kind;

constexpr std::uint32_t kMajor = 120;
constexpr std::string_view kWithPeers = "containers with peers";

std::string gpu_id(std::uint32_t gpu) {
  return fmt::format("gpu{}", gpu);
}

bool opens(const DeviceRules& rules, DeviceNumber number) {
  return rules.allowed.contains(number) ||
         (!rules.denied.contains(number) && !rules.denied_majors.contains(number.major_number));
}

}  // namespace

Machine::Machine(World& world, std::string name, std::function<void(ContainerId)> on_change)
    : world_(world),
      name_(std::move(name)),
      on_change_(std::move(on_change)),
      owns_major_(world.one_in(2)),
      needs_clean_up_(world.one_in(3)) {
  world.outcome.tally.work[kWithPeers] = 0;
}

/// Each boot numbers the cards anew.
DeviceNumber Machine::number_of(std::uint32_t gpu) const {
  return {false, kMajor, (gpu + boots_) % kGpus};
}

pb::Discovery Machine::discover() const {
  pb::Discovery found;
  found.set_plugin(std::string(kPlugin));
  if (owns_major_) found.add_exclusive_majors(kMajor);
  for (std::uint32_t gpu = 0; gpu < kGpus; ++gpu) {
    auto& device = *found.add_devices();
    device.set_id(gpu_id(gpu));
    device.set_kind("gpu");
    device.set_healthy(true);
    device.set_needs_clean_up(needs_clean_up_);
    auto& file = *device.add_files();
    file.set_path(fmt::format("/dev/card{}", number_of(gpu).minor_number));
    file.mutable_number()->set_major_number(kMajor);
    file.mutable_number()->set_minor_number(number_of(gpu).minor_number);
  }
  return found;
}

core::Evidence Machine::inspect(ContainerId id) const {
  const auto found = containers_.find(id);
  return found == containers_.end() ? core::Evidence{.id = id} : found->second.evidence;
}

std::vector<core::Evidence> Machine::survey() const {
  std::vector<core::Evidence> all;
  all.reserve(containers_.size());
  for (const auto& [id, container] : containers_) all.push_back(container.evidence);
  return all;
}

bool Machine::lacks_a_manifest() const {
  return std::ranges::any_of(containers_,
                             [](const auto& entry) { return !entry.second.evidence.manifest; });
}

// ---- Jobs ----

void Machine::start(const core::StartContainer& effect, bool stored) {
  const auto& assignment = effect.launch.assignment();
  const ContainerId id = core::id_of(assignment);
  world_.trace(name_, "runs " + to_string(id));
  core::Run run{.id = id,
                .request = effect.launch.command(0),
                .node = name_,
                .alive = {world_.now(), kForever},
                .stored_first = stored,
                .in_gang = world_.gangs.contains({effect.launch.command(0), id.task.group})};
  for (const auto& device : assignment.devices()) run.shares[device.id()] = device.share();
  for (const auto* device : core::openable_devices(assignment)) {
    if (!run.shares.contains(device->id())) run.peers_shares[device->id()] = device->share();
  }
  if (!run.peers_shares.empty()) ++world_.outcome.tally.work[kWithPeers];
  const std::size_t position = world_.seen.runs.size();
  world_.seen.runs.push_back(std::move(run));

  core::Manifest manifest{assignment, boot_id(), {}};
  manifest.process.set_started_at(world_.now());
  Container& container =
      containers_[id] = {.evidence = {id, true, true, std::move(manifest)}, .run = position};
  set_rules(container, effect.rules);
  world_.after(world_.up_to(world_.one_in(10) ? 40s : 3s), [this, id, position] {
    const auto found = containers_.find(id);
    if (found == containers_.end() || found->second.run != position) return;
    end(found->second, world_.one_in(3) ? 1 + world_.below(100) : 0);
  });
}

void Machine::end(Container& container, std::optional<int> exit_code) {
  auto& evidence = container.evidence;
  if (!std::exchange(evidence.processes_alive, false)) return;
  world_.trace(name_, fmt::format("{} ends with {}", to_string(evidence.id),
                                  exit_code ? std::to_string(*exit_code) : "a kill"));
  core::Run& run = world_.seen.runs[container.run];
  run.alive.to = run.access.back().when.to = world_.now();
  run.exit_code = exit_code;
  if (std::exchange(evidence.shim_alive, false)) {
    auto& exit = evidence.exit.emplace();
    exit.set_ended_at(world_.now());
    if (!exit_code) {
      exit.set_outcome(pb::ContainerResult::STOPPED);
    } else if (container.first_shim) {
      exit.set_outcome(pb::ContainerResult::EXITED);
      exit.set_exit_code(*exit_code);
    }
  }
  on_change_(evidence.id);
}

void Machine::replace_shim(ContainerId id) {
  const auto found = containers_.find(id);
  if (found == containers_.end()) return;
  auto& evidence = found->second.evidence;
  if (evidence.processes_alive && evidence.manifest) evidence.shim_alive = true;
}

void Machine::kill(ContainerId id) {
  if (const auto found = containers_.find(id); found != containers_.end()) {
    end(found->second, std::nullopt);
  }
}

void Machine::clean_up(const pb::DeviceWork& work) {
  world_.trace(name_, "cleans up " + work.device().id());
  world_.seen.clean_ups.push_back(
      {core::id_of(work.assignment()), name_, work.device().id(), world_.now()});
}

/// A cgroup that still has processes cannot be removed.
void Machine::retire(ContainerId id) {
  if (!inspect(id).processes_alive) containers_.erase(id);
}

// ---- Rules ----

void Machine::set_rules(Container& container, DeviceRules rules) {
  container.rules = std::move(rules);
  auto& access = world_.seen.runs[container.run].access;
  if (!access.empty()) access.back().when.to = world_.now();
  access.push_back({{world_.now(), kForever}, {}});
  for (std::uint32_t gpu = 0; gpu < kGpus; ++gpu) {
    if (opens(container.rules, number_of(gpu))) access.back().opened.insert(gpu_id(gpu));
  }
}

bool Machine::enforce(ContainerId id, const DeviceRules& rules) {
  const auto found = containers_.find(id);
  if (found == containers_.end() || !found->second.evidence.processes_alive ||
      found->second.rules == rules) {
    return false;
  }
  set_rules(found->second, rules);
  return true;
}

void Machine::expect_repairs(std::int64_t time) {
  for (auto& [id, container] : containers_) {
    // Without a manifest its devices may be unknown, and then its rules are left alone.
    if (!container.tampering || !container.evidence.manifest || container.tampered_at >= time)
      continue;
    world_.seen.incidents[*container.tampering].when.to = world_.now();
    container.tampering.reset();
  }
}

// ---- Faults ----

Machine::Container* Machine::any_running() {
  std::vector<Container*> running;
  for (auto& [id, container] : containers_) {
    if (container.evidence.processes_alive) running.push_back(&container);
  }
  return running.empty() ? nullptr : world_.pick(running);
}

void Machine::reboot() {
  world_.note({.kind = Kind::reboot, .node = name_});
  ++boots_;
  for (auto& [id, container] : containers_) {
    container.evidence.shim_alive = false;
    end(container, std::nullopt);
  }
  // A folder is not synced before its job has ended.
  std::erase_if(containers_, [&](const auto& entry) {
    const bool killed = !world_.seen.runs[entry.second.run].exit_code;
    return killed && !entry.second.evidence.exit && world_.one_in(2);
  });
}

bool Machine::kill_shim() {
  Container* container = any_running();
  if (container == nullptr) return false;
  world_.note({.kind = Kind::shim_killed, .container = container->evidence.id});
  container->evidence.shim_alive = container->first_shim = false;
  on_change_(container->evidence.id);
  return true;
}

bool Machine::damage_manifest() {
  Container* container = any_running();
  if (container == nullptr) return false;
  container->evidence.manifest.reset();
  container->evidence.manifest_damaged = true;
  return true;
}

bool Machine::tamper_with_rules() {
  Container* container = any_running();
  if (container == nullptr) return false;
  if (!container->tampering) {
    container->tampering = world_.seen.incidents.size();
    world_.note({.kind = Kind::rules_tampered,
                 .when = {world_.now(), kForever},
                 .container = container->evidence.id});
  }
  container->tampered_at = world_.now();
  DeviceRules wrong;
  if (world_.one_in(3)) wrong.denied_majors.insert(kMajor);
  set_rules(*container, std::move(wrong));
  return true;
}

}  // namespace berth::sim
