#include "core/node/preparation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace berth::core {

std::optional<ReadBitstream> Preparation::bitstream_to_read(const Inventory& inventory) const {
  const pb::Assignment& assignment = launch_.assignment();
  const auto fpga = std::ranges::find(assignment.devices(), "fpga", &pb::DeviceShare::kind);
  if (launch_.bitstream().empty() || fpga == assignment.devices().end()) return std::nullopt;
  const pb::KnownDevice* card = inventory.find(fpga->id());
  if (card == nullptr) return std::nullopt;
  return ReadBitstream{id_of(assignment), assignment.user(), launch_.bitstream(),
                       launch_.working_dir(), card->plugin()};
}

DeviceChanges Preparation::begin(Bitstream bitstream, Inventory& inventory, NodeStep& step) {
  bitstream_ = std::move(bitstream);
  DeviceStates& states = inventory.states();
  DeviceChanges changes;
  for (const auto& share : launch_.assignment().devices()) {
    const pb::KnownDevice* device = inventory.find(share.id());
    if (device == nullptr) continue;
    const bool is_fpga = device->kind() == "fpga";
    if (is_fpga && states.pass_to(share.id(), launch_.assignment().user()))
      changes.inventory = true;
    if (is_fpga && states.of(share.id()).bitstream_sha256() != bitstream_.sha256) {
      // This holds also for a job that names no bitstream, since it may load one by itself.
      states.forget_bitstream(share.id());
      changes.inventory = true;
      if (!bitstream_.sha256.empty()) steps_[share.id()].push_back(pb::DeviceWork::PROGRAM);
    }
    if (device->needs_prepare()) steps_[share.id()].push_back(pb::DeviceWork::PREPARE);
    if (const auto left = steps_.find(share.id()); left != steps_.end())
      order(left->second.front(), *device, step);
  }
  return changes;
}

bool Preparation::awaits(const pb::DeviceWork& done) const {
  const auto left = steps_.find(done.device().id());
  return left != steps_.end() && left->second.front() == done.action();
}

DeviceChanges Preparation::take(const pb::DeviceWork& done, Inventory& inventory,
                                ServiceFaults& faults, NodeStep& step) {
  const std::string& device = done.device().id();
  DeviceChanges changes;
  if (!done.error().empty()) {
    changes = take_failure(done, inventory, faults);
  } else if (done.action() == pb::DeviceWork::PROGRAM) {
    log_info(step, fmt::format("{} holds {} ({})", device, launch_.bitstream(), bitstream_.sha256));
    inventory.states().set_bitstream(device, bitstream_.sha256, launch_.bitstream());
    faults.note_loaded(device, bitstream_.sha256);
    changes.inventory = true;
  }
  auto& left = steps_.at(device);
  left.pop_front();
  if (left.empty() || stopped_ || !failure_.empty()) {
    steps_.erase(device);
  } else {
    order(left.front(), done.device(), step);
  }
  return changes;
}

DeviceChanges Preparation::take_failure(const pb::DeviceWork& failed, Inventory& inventory,
                                        ServiceFaults& faults) {
  DeviceChanges changes;
  // aocl names cards by aliases that can shift, so it may have programmed another card.
  const std::string& plugin = failed.device().plugin();
  if (failed.action() == pb::DeviceWork::PROGRAM && plugin == "intel-fpga") {
    for (const auto* other : inventory.devices()) {
      if (other->plugin() == plugin) inventory.states().forget_bitstream(other->id());
    }
    changes.inventory = true;
  }
  if (faults.blame_device(failed, bitstream_.sha256)) {
    device_at_fault_ = true;
    changes.service_faults = true;
  }
  note_failure(fmt::format("{} {} failed: {}", verb_of(failed.action()), failed.device().id(),
                           failed.error()));
  return changes;
}

void Preparation::note_failure(std::string reason) {
  if (failure_.empty()) failure_ = std::move(reason);
}

std::string Preparation::progress() const {
  std::vector<std::string> clauses;
  clauses.reserve(steps_.size());
  for (const auto& [device, left] : steps_) {
    const bool programs = left.front() == pb::DeviceWork::PROGRAM;
    clauses.push_back(fmt::format("{} {}{}", verb_of(left.front()), device,
                                  programs ? " with " + launch_.bitstream() : ""));
  }
  return fmt::format("{}{}", stopped_ ? "it stops after " : "", fmt::join(clauses, ", "));
}

void Preparation::order(pb::DeviceWork::Action action, const pb::KnownDevice& device,
                        NodeStep& step) const {
  step.actions.emplace_back(work_order(action, device, launch_.assignment(), bitstream_.file));
}

}  // namespace berth::core
