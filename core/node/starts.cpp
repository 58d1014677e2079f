#include "core/node/starts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/model/peers.hpp"
#include "core/node/clean_up.hpp"
#include "core/node/environment.hpp"

namespace berth::core {
namespace {

/// How long a start waits for its drivers, which is four to six seconds.
constexpr int kMaxLimitingTicks = 3;

/// CUDA's context alone can take half of this.
constexpr std::int64_t kSmallShareBytes = 1024 * kMiB;

/// What the owner should know if one of the container's shares leaves it very little memory.
std::string note_on_small_share(const NodeState& state, const pb::Assignment& assignment) {
  for (const auto& share : assignment.devices()) {
    const auto* device = share.share() < kWhole ? state.inventory.find(share.id()) : nullptr;
    if (device == nullptr || !state.limits.enforces() || !state.limits.covers(*device)) continue;
    if (const auto bytes = memory_of_share(*device, share.share());
        bytes && *bytes < kSmallShareBytes) {
      return fmt::format("its share is only {} of GPU memory, which has to hold its context too",
                         format_size(*bytes));
    }
  }
  return {};
}

}  // namespace

void Starts::take_launch(const pb::Launch& launch, Now now) {
  // Even a repeated launch's files are kept, since the launches after it count on them.
  state_.containers.keep_files(launch);
  Container* container = state_.containers.find(id_of(launch.assignment()));
  if (container == nullptr) {
    pb::ContainerRecord record;
    *record.mutable_assignment() = launch.assignment();
    if (launch.has_outline()) *record.mutable_outline() = launch.outline();
    record.set_boot_id(state_.settings.boot_id);
    record.set_accepted_at(now.wall_ms);
    container = &state_.containers.add(std::move(record));
  } else if (container->is<phase::AwaitingLaunch>()) {
    // A scheduler that was restored from a backup may confirm it with other devices.
    *container->record.mutable_assignment() = launch.assignment();
  } else {
    return;
  }
  phase::AwaitingDevices waiting{launch};
  StagedFiles().Swap(waiting.launch.mutable_files());  // Clearing them would keep their memory.
  container->phase = std::move(waiting);
  if (!state_.is_starting()) admit(*container);
}

void Starts::admit_waiting() {
  if (state_.is_starting()) return;
  for (auto& [id, container] : state_.containers) {
    if (container.is<phase::AwaitingDevices>()) admit(container);
  }
}

void Starts::continue_woken() {
  while (!state_.woken.empty()) {
    for (const ContainerId id : std::exchange(state_.woken, {})) {
      Container* container = state_.containers.find(id);
      if (container == nullptr) continue;
      if (container->is<phase::AwaitingPeers>()) continue_after_peers(*container);
      if (container->is<phase::AwaitingDevices>() && !state_.is_starting()) admit(*container);
    }
  }
}

void Starts::stop(Container& container) {
  if (auto* preparing = container.as<phase::Preparing>()) {
    preparing->work.stop();
    continue_preparing(container);
  } else {
    endings_.stop_unstarted(container);
  }
}

/// Checks the scheduler's choice of devices, and stores it.
void Starts::admit(Container& container) {
  if (awaits_peers_clean_up(container, state_.containers)) return;
  const auto& assignment = container.record.assignment();
  // One that was stored before a restart holds its old share.
  state_.capacity.remove(container.id());
  if (const auto fits = state_.capacity.check(assignment); !fits) {
    auto reason = fmt::format("{} refused it: {}", state_.settings.name, fits.error().message);
    log_warning(state_.step, about(container.id(), reason), Remedy::refused_launch);
    endings_.refuse(container, std::move(reason), !state_.faults.of_node().empty());
    return;
  }
  state_.capacity.add_container(assignment);
  plan_clean_up(state_.inventory, container.record);
  memory_.plan(container.record);
  pb::Launch launch = std::move(container.as<phase::AwaitingDevices>()->launch);
  state_.cpus.choose(launch, state_.inventory, container.record);
  const bool may_go_on = scripts_.enter(container);
  reporter_.store(container);
  state_.self.note_job(container.id().job, state_.step.writes);
  if (may_go_on) {
    prepare(container, std::move(launch));
  } else {
    container.phase = phase::AwaitingProlog{std::move(launch)};
    reporter_.set_note(container, "it waits for the node's prolog");
  }
}

void Starts::take_script(Container& container, const Expected<>& prolog) {
  auto* waiting = container.as<phase::AwaitingProlog>();
  if (waiting == nullptr) return;
  const std::string& name = state_.settings.name;
  if (!prolog) {
    endings_.refuse(container,
                    fmt::format("{} refused it: its prolog {}", name, prolog.error().message),
                    /*node_at_fault=*/true);
  } else if (const std::string fault = state_.faults.of_node(); !fault.empty()) {
    endings_.refuse(container, fmt::format("{} refused it: it is out of service: {}", name, fault),
                    /*node_at_fault=*/true);
  } else if (scripts_.enter(container)) {
    prepare(container, std::move(waiting->launch));
  }
}

// ---- The work on its devices ----

void Starts::prepare(Container& container, pb::Launch launch) {
  Preparation work(std::move(launch));
  auto read = work.bitstream_to_read(state_.inventory);
  if (!read) reporter_.publish(work.begin({}, state_.inventory, state_.step));
  container.phase = phase::Preparing{std::move(work)};
  if (read) {
    reporter_.set_note(container, "reading the bitstream " + read->name);
    state_.step.actions.emplace_back(std::move(*read));
  } else {
    continue_preparing(container);
  }
}

void Starts::take_bitstream(ContainerId id, Expected<Bitstream> bitstream) {
  Container* container = state_.containers.find(id);
  auto* preparing = container == nullptr ? nullptr : container->as<phase::Preparing>();
  if (preparing == nullptr) {
    // The container was stopped meanwhile.
    if (bitstream) state_.step.actions.emplace_back(DropBitstream{bitstream->file});
    return;
  }
  if (bitstream) {
    reporter_.publish(preparing->work.begin(std::move(*bitstream), state_.inventory, state_.step));
  } else {
    preparing->work.note_failure(bitstream.error().message);
  }
  continue_preparing(*container);
}

void Starts::take_prepared(Container& container, const pb::DeviceWork& done) {
  auto* preparing = container.as<phase::Preparing>();
  if (preparing == nullptr || !preparing->work.awaits(done)) return;
  reporter_.publish(preparing->work.take(done, state_.inventory, state_.faults, state_.step));
  continue_preparing(container);
}

/// Reports the work that is under way or, once there is none, goes on or ends the container.
void Starts::continue_preparing(Container& container) {
  Preparation& work = container.as<phase::Preparing>()->work;
  if (work.is_working()) {
    reporter_.set_note(container, work.progress());
    return;
  }
  const Bitstream& bitstream = work.bitstream();
  if (!bitstream.file.empty() && !state_.faults.needs_bitstream(bitstream.file))
    state_.step.actions.emplace_back(DropBitstream{bitstream.file});
  if (work.stopped()) {
    endings_.stop_unstarted(container);
  } else if (!work.failure().empty()) {
    log_warning(state_.step, about(container.id(), work.failure()));
    if (work.device_at_fault()) {
      endings_.refuse(container, work.failure(), /*node_at_fault=*/true);
    } else {
      endings_.fail_start(container, work.failure());
    }
  } else {
    container.record.set_bitstream_sha256(bitstream.sha256);
    if (!bitstream.sha256.empty()) reporter_.store(container);
    container.phase = phase::AwaitingPeers{work.take_launch()};
    state_.wake_peers_of(container);
    continue_after_peers(container);
  }
}

void Starts::continue_after_peers(Container& container) {
  if (awaits_peers_preparation(container, state_.containers)) {
    reporter_.set_note(container, "a peer's device is being prepared");
  } else {
    limit(container, std::move(container.as<phase::AwaitingPeers>()->launch));
  }
}

// ---- The drivers' memory limits ----

void Starts::limit(Container& container, pb::Launch launch) {
  const pb::Assignment& assignment = container.record.assignment();
  std::set<std::string> devices;
  for (const auto& share : assignment.devices()) {
    const auto* device = share.share() < kWhole ? state_.inventory.find(share.id()) : nullptr;
    if (device != nullptr && state_.limits.asks_driver(*device)) devices.insert(share.id());
  }
  if (devices.empty()) {
    run(container, std::move(launch));
  } else {
    container.phase = phase::Limiting{std::move(launch), std::move(devices)};
    state_.step.actions.emplace_back(MakeCgroup{assignment});
  }
}

void Starts::take_cgroup(Container& container, const Expected<std::string>& cgroup) {
  const auto* limiting = container.as<phase::Limiting>();
  if (limiting == nullptr) return;
  if (!cgroup) {
    run_unlimited(container, cgroup.error().message);
    return;
  }
  const pb::Assignment& assignment = container.record.assignment();
  for (const auto& share : assignment.devices()) {
    const auto* device = state_.inventory.find(share.id());
    const auto bytes = device == nullptr ? std::nullopt : memory_of_share(*device, share.share());
    if (!bytes || !limiting->devices.contains(share.id())) continue;
    WorkOnDevice order = work_order(pb::DeviceWork::LIMIT_MEMORY, *device, assignment);
    order.work.set_cgroup(*cgroup);
    order.work.set_memory_limit_bytes(*bytes);
    state_.step.actions.emplace_back(std::move(order));
  }
}

void Starts::take_limited(Container& container, const pb::DeviceWork& done) {
  auto* limiting = container.as<phase::Limiting>();
  if (limiting == nullptr || limiting->devices.erase(done.device().id()) == 0) return;
  note_driver(container, done.device().id(), done.error());
  if (limiting->devices.empty()) run(container, std::move(limiting->launch));
}

void Starts::give_up_on_drivers() {
  for (auto& [id, container] : state_.containers) {
    auto* limiting = container.as<phase::Limiting>();
    if (limiting != nullptr && ++limiting->ticks >= kMaxLimitingTicks)
      run_unlimited(container, "it did not answer in time");
  }
}

void Starts::run_unlimited(Container& container, const std::string& why) {
  phase::Limiting& limiting = *container.as<phase::Limiting>();
  for (const auto& device : limiting.devices) note_driver(container, device, why);
  run(container, std::move(limiting.launch));
}

/// A success is stored with the start. If a crash loses that, the container is watched as well.
void Starts::note_driver(Container& container, const std::string& device,
                         const std::string& error) {
  if (error.empty()) {
    auto& watched = *container.record.mutable_watched_devices();
    watched.erase(std::ranges::remove(watched, device).begin(), watched.end());
  } else {
    log_warning(state_.step,
                about(container.id(), fmt::format("the driver did not take its limit on {}, so it "
                                                  "is watched instead: {}",
                                                  device, error)));
  }
  if (state_.limits.note_refusal(device, error)) reporter_.publish_status();
}

// ---- Handing it to the machine ----

void Starts::run(Container& container, pb::Launch launch) {
  const Inventory& inventory = state_.inventory;
  const auto& assignment = container.record.assignment();
  const bool in_image = !launch.image().empty();
  StartContainer start{.environment = job_environment(launch, inventory, state_.settings.machine),
                       .rules = inventory.rules_for(assignment),
                       .own_devices = inventory.numbers_of(assignment),
                       .files = state_.containers.files_of(container.id().job),
                       .cpu = state_.cpus.grant_for(launch, inventory, container.record)};
  add_cpu_variables(start.cpu, start.environment);
  for (const auto* share : openable_devices(assignment)) {
    const auto* device = in_image ? inventory.find(share->id()) : nullptr;
    if (device != nullptr) start.devices.push_back(*device);
  }
  container.phase = phase::Live{.rules = start.rules, .probe = {launch.staged(), in_image}};
  container.note = note_on_small_share(state_, assignment);
  start.launch = std::move(launch);
  start.launch.clear_environment();
  state_.step.actions.emplace_back(std::move(start));
}

}  // namespace berth::core
