#include "core/node/memory_watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "core/model/peers.hpp"

namespace berth::core {
namespace {

constexpr std::int64_t kGraceMs = 2000;
/// A shim obeys only rising serials. This one is above the scheduler's, and below that of a kill.
constexpr std::uint32_t kStopSerial = UINT32_MAX - 1;
/// A process that ends during a measurement causes a doubt of one round, which is worth no warning.
constexpr int kRoundsBeforeWarning = 3;

std::int64_t share_of(const pb::Assignment& assignment, const std::string& device) {
  const auto found = std::ranges::find(assignment.devices(), device, &pb::DeviceShare::id);
  return found == assignment.devices().end() ? 0 : found->share();
}

/// All that the job has of a peer's device. A container lists only the first of the peers that
/// share one, and that peer's share stays with the job after its end.
std::int64_t jobs_share_of(const std::string& device, const pb::Assignment& assignment,
                           ContainerTable& containers) {
  std::map<ContainerId, std::int64_t> shares;
  for (const auto& peer : assignment.peers()) shares[id_of(peer)] = share_of(peer, device);
  for (const auto& [id, other] : containers.of_job(id_of(assignment).job)) {
    if (!other.is<phase::Ended>()) shares[id] = share_of(other.record.assignment(), device);
  }
  std::int64_t total = 0;
  for (const auto& [id, share] : shares) total += share;
  return total;
}

/// Gives the figures if the container has more of the device than it may, and otherwise nothing.
std::string breach_of(const pb::Assignment& assignment, std::int64_t bytes,
                      const pb::DeviceWork& measured, ContainerTable& containers) {
  const pb::KnownDevice& device = measured.device();
  if (bytes == 0) return {};
  if (!is_peer_device(assignment, device.id())) {
    const auto limit = memory_of_share(device, share_of(assignment, device.id()));
    if (!limit || bytes <= *limit) return {};
    return fmt::format("{} of its {}", format_size(bytes), format_size(*limit));
  }
  const auto limit = memory_of_share(device, jobs_share_of(device.id(), assignment, containers));
  std::int64_t together = 0;
  for (const auto& use : measured.uses()) {
    if (use.container().job() == assignment.container().job()) together += use.bytes();
  }
  if (!limit || together <= *limit) return {};
  return fmt::format("its {} on a peer's GPU gave the job {} of its {} there", format_size(bytes),
                     format_size(together), format_size(*limit));
}

}  // namespace

std::vector<const pb::KnownDevice*> MemoryWatch::devices_to_watch(
    const Container& container) const {
  const pb::ContainerRecord& record = container.record;
  std::vector<const pb::KnownDevice*> devices;
  if (!container.is<phase::Live>() || !container.process || !record.memory_breach().empty())
    return devices;
  for (const auto& id : record.watched_devices()) {
    const auto* device = state_.inventory.find(id);
    if (device != nullptr && state_.limits.covers(*device)) devices.push_back(device);
  }
  return devices;
}

void MemoryWatch::plan(pb::ContainerRecord& record) const {
  record.clear_watched_devices();
  for (const auto* share : openable_devices(record.assignment())) {
    const auto* device = share->share() < kWhole ? state_.inventory.find(share->id()) : nullptr;
    if (device != nullptr && state_.limits.covers(*device) &&
        memory_of_share(*device, share->share()))
      record.add_watched_devices(share->id());
  }
}

void MemoryWatch::follow(const Container& container) {
  if (!container.record.memory_breach().empty()) stop(container);
  if (!devices_to_watch(container).empty()) measure_later();
}

void MemoryWatch::measure_later() {
  if (!std::exchange(measures_later_, true)) state_.step.actions.emplace_back(MeasureLater{});
}

void MemoryWatch::measure() {
  measures_later_ = false;
  std::map<std::string, const pb::KnownDevice*> watched;
  for (const auto& [id, container] : state_.containers) {
    for (const auto* device : devices_to_watch(container)) watched[device->id()] = device;
  }
  std::erase_if(devices_, [&](const auto& entry) {
    if (watched.contains(entry.first)) return false;
    note_doubt(entry.first, "");
    return entry.second.rounds_waited == 0;
  });
  for (const auto& [id, device] : watched) {
    const int waited = devices_[id].rounds_waited++;
    if (waited == 0) order_measurement(*device);
    if (waited > kRoundsBeforeWarning) note_doubt(id, "its plugin does not answer");
  }
  if (!watched.empty()) measure_later();
}

void MemoryWatch::order_measurement(const pb::KnownDevice& device) {
  WorkOnDevice order = work_order(pb::DeviceWork::MEASURE_MEMORY, device, {});
  for (const auto& [id, container] : state_.containers) {
    if (!container.is<phase::Live>() || !container.process ||
        !may_open(container.record.assignment(), device.id()))
      continue;
    pb::MemoryUse& use = *order.work.add_uses();
    *use.mutable_container() = to_ref(id);
    *use.mutable_process() = *container.process;
  }
  state_.step.actions.emplace_back(std::move(order));
}

void MemoryWatch::take(const pb::DeviceWork& measured) {
  const std::string& id = measured.device().id();
  const auto found = devices_.find(id);
  if (found == devices_.end()) return;
  Device& device = found->second;
  device.rounds_waited = 0;
  const std::string& doubt = measured.error().empty() ? measured.doubt() : measured.error();
  device.rounds_in_doubt = doubt.empty() ? 0 : device.rounds_in_doubt + 1;
  // The words may name another process each time, so only the first are published.
  if (doubt.empty() || device.rounds_in_doubt == kRoundsBeforeWarning) note_doubt(id, doubt);

  const std::set<ContainerId> exceeded = std::exchange(device.exceeding, {});
  if (!measured.error().empty()) return;
  for (const auto& use : measured.uses()) {
    Container* container = state_.containers.find_live(id_of(use.container()));
    if (container == nullptr ||
        std::ranges::count(devices_to_watch(*container), id, &pb::KnownDevice::id) == 0)
      continue;
    const std::string breach =
        breach_of(container->record.assignment(), use.bytes(), measured, state_.containers);
    if (breach.empty()) continue;
    device.exceeding.insert(container->id());
    if (exceeded.contains(container->id())) act_on(*container, breach);
  }
}

void MemoryWatch::note_doubt(const std::string& device, const std::string& doubt) {
  if (!state_.limits.note_doubt(device, doubt)) return;
  if (!doubt.empty())
    log_warning(state_.step, fmt::format("the memory of {} cannot be watched: {}", device, doubt));
  reporter_.publish_status();
}

void MemoryWatch::act_on(Container& container, const std::string& breach) {
  const bool stops = state_.limits.enforces();
  if (!stops && std::exchange(container.as<phase::Live>()->warned_of_memory, true)) return;
  std::string text = (stops ? "out of GPU memory: " : "above its share of GPU memory: ") + breach;
  log_warning(state_.step, about(container.id(), text));
  if (stops) {
    container.record.set_memory_breach(text);
    reporter_.store(container);
    stop(container);
  }
  reporter_.set_note(container, std::move(text));
}

void MemoryWatch::stop(const Container& container) {
  StopContainer effect{container.id()};
  effect.order.set_serial(kStopSerial);
  effect.order.set_signal(SIGTERM);
  effect.order.set_grace_ms(kGraceMs);
  state_.step.actions.emplace_back(std::move(effect));
}

}  // namespace berth::core
