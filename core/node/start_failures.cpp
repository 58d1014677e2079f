#include "core/node/start_failures.hpp"

#include <fmt/format.h>

namespace berth::core {
namespace {

/// Five minutes of ticks. A start that has to wait longer is left to the scheduler to place again.
constexpr int kMaxPostponements = 150;

}  // namespace

void StartFailures::log_failure(const Container& container, const std::string& reason) {
  log_warning(state_.step,
              fmt::format("container {} could not start: {}", to_string(container.id()), reason));
}

std::string StartFailures::could_not_start(const std::string& reason) const {
  return fmt::format("{} could not start it: {}", state_.settings.name, reason);
}

void StartFailures::blame_job(Container& container, std::string reason) {
  log_failure(container, reason);
  endings_.fail_start(container, std::move(reason));
}

void StartFailures::refuse_for_port(Container& container) {
  auto reason = fmt::format("{} refused it: port {} is in use", state_.settings.name,
                            container.record.assignment().port());
  log_info(state_.step, about(container.id(), reason));
  endings_.refuse(container, std::move(reason));
}

void StartFailures::suspect_node(Container& container, std::string reason) {
  log_failure(container, reason);
  reason = could_not_start(reason);
  if (state_.disk != Disk::ok || !state_.faults.of_node().empty()) {
    endings_.refuse(container, std::move(reason), /*node_at_fault=*/true);
    return;
  }
  phase::Live& live = *container.as<phase::Live>();
  live.start_failure = std::move(reason);
  if (const auto probe = state_.faults.begin_probe(live.probe))
    state_.step.actions.emplace_back(*probe);
}

void StartFailures::postpone(Container& container, StartContainer start,
                             const std::string& reason) {
  phase::Live& live = *container.as<phase::Live>();
  if (++live.postponements > kMaxPostponements) {
    endings_.refuse(container, could_not_start(reason));
  } else if (live.stop_ordered) {
    endings_.stop_unstarted(container);
  } else {
    live.postponed = std::make_unique<StartContainer>(std::move(start));
    if (auto note = "its start waits: " + reason; note != container.note)
      reporter_.set_note(container, std::move(note));
  }
}

void StartFailures::retry_starts_and_probes() {
  auto& actions = state_.step.actions;
  for (auto& [id, container] : state_.containers) {
    auto* live = container.as<phase::Live>();
    if (live == nullptr || !live->postponed) continue;
    const std::unique_ptr<StartContainer> start = std::move(live->postponed);
    start->rules = state_.inventory.rules_for(container.record.assignment());
    actions.emplace_back(std::move(*start));
  }
  auto due = state_.faults.take_due();
  if (due.node) actions.emplace_back(*due.node);
  for (auto& work : due.devices) {
    const std::string& id = work.device().id();
    if (drained_.is_let_go(id)) {
      state_.faults.skip_probe(id);
      continue;
    }
    // The device may have another address by now.
    if (const auto* device = state_.inventory.find(id)) *work.mutable_device() = *device;
    actions.emplace_back(WorkOnDevice{std::move(work)});
  }
}

void StartFailures::take_node_probe(const Expected<>& outcome, bool only_images) {
  const std::string images_before = state_.faults.of_images();
  state_.faults.end_probe(outcome, only_images);
  reporter_.publish_fault();
  if (state_.faults.of_images() != images_before) reporter_.publish_status();
  for (auto& [id, container] : state_.containers) {
    const auto* live = container.as<phase::Live>();
    if (live != nullptr && !live->start_failure.empty())
      endings_.refuse(container, live->start_failure, /*node_at_fault=*/!outcome);
  }
}

void StartFailures::take_device_probe(const pb::DeviceWork& done) {
  const std::string& device = done.device().id();
  const std::string before = state_.faults.of_device(device);
  auto outcome = state_.faults.take_probed(done);
  if (outcome.next_step)
    state_.step.actions.emplace_back(WorkOnDevice{std::move(*outcome.next_step)});
  if (!outcome.spare_bitstream.empty())
    state_.step.actions.emplace_back(DropBitstream{outcome.spare_bitstream});
  if (outcome.recovered) log_info(state_.step, device + " is in service again");
  if (state_.faults.of_device(device) != before) reporter_.publish_status();
}

}  // namespace berth::core
