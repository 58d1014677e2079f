#include "core/node/clean_up.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/model/peers.hpp"

namespace berth::core {
namespace {

void unlist_if(pb::ContainerRecord& record, const auto& is_done) {
  auto& listed = *record.mutable_awaiting_clean_up();
  listed.erase(std::ranges::remove_if(listed, is_done).begin(), listed.end());
}

bool is_listed(const pb::ContainerRecord& record, const std::string& device) {
  return std::ranges::count(record.awaiting_clean_up(), device) > 0;
}

}  // namespace

void plan_clean_up(const Inventory& inventory, pb::ContainerRecord& record) {
  for (const auto* share : openable_devices(record.assignment())) {
    const pb::KnownDevice* device = inventory.find(share->id());
    if (device != nullptr && device->needs_clean_up() && !is_listed(record, share->id()))
      record.add_awaiting_clean_up(share->id());
  }
}

void order_clean_up(const Inventory& inventory, pb::ContainerRecord& record, NodeStep& step) {
  unlist_if(record, [&](const std::string& id) {
    const pb::KnownDevice* device = inventory.find(id);
    return device == nullptr || !device->needs_clean_up() ||
           !inventory.is_configured(device->plugin());
  });
  for (const auto& id : record.awaiting_clean_up()) {
    step.actions.emplace_back(
        work_order(pb::DeviceWork::CLEAN_UP, *inventory.find(id), record.assignment()));
  }
}

bool awaits_clean_up(const pb::ContainerRecord& record, const pb::DeviceWork& done) {
  return done.action() == pb::DeviceWork::CLEAN_UP && is_listed(record, done.device().id());
}

bool finish_clean_up(const pb::DeviceWork& done, pb::ContainerRecord& record, DeviceStates& states,
                     NodeStep& step) {
  const std::string& device = done.device().id();
  unlist_if(record, [&](const std::string& id) { return id == device; });
  *put(step.writes).mutable_container() = record;
  if (done.error().empty()) return false;
  const auto fault = fmt::format("{} it after container {} failed: {}", verb_of(done.action()),
                                 to_string(id_of(record.assignment())), done.error());
  log_warning(step, fmt::format("{}: {}", device, fault));
  states.set_lasting_fault(device, fault);
  return true;
}

}  // namespace berth::core
