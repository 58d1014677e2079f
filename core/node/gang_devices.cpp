#include "core/node/gang_devices.hpp"

#include <algorithm>

#include "core/model/peers.hpp"

namespace berth::core {
namespace {

/// Whether both may open the device, and one of them as a peer's. Containers that merely hold
/// shares of one device each have their own clean-up.
bool have_in_common(const Container& one, const Container& other, const std::string& device) {
  const pb::Assignment& ours = one.record.assignment();
  const pb::Assignment& theirs = other.record.assignment();
  return &one != &other && ((is_peer_device(ours, device) && may_open(theirs, device)) ||
                            (is_peer_device(theirs, device) && may_open(ours, device)));
}

bool has_to_clean_up(const Container& container, const std::string& device) {
  return std::ranges::count(container.record.awaiting_clean_up(), device) > 0;
}

/// A live container that was rebuilt from its manifest has no list of what to clean up. One that
/// lacks even that may be a peer for all the node knows.
Container* heir_of(const Container& ended, const std::string& device, ContainerTable& containers) {
  for (auto& [id, other] : containers.of_job(ended.id().job)) {
    const bool is_live = other.is<phase::Live>();
    if (is_live && other.record.devices_unknown()) return &other;
    if ((is_live || has_to_clean_up(other, device)) && have_in_common(ended, other, device))
      return &other;
  }
  return nullptr;
}

bool is_unprepared(const Container& container) {
  return container.is<phase::AwaitingLaunch>() || container.is<phase::AwaitingDevices>() ||
         container.is<phase::AwaitingProlog>() || container.is<phase::Preparing>();
}

}  // namespace

void hand_over_clean_up(Container& ended, ContainerTable& containers, NodeStep& step) {
  auto& listed = *ended.record.mutable_awaiting_clean_up();
  const auto hand_over = [&](const std::string& device) {
    Container* heir = heir_of(ended, device, containers);
    if (heir != nullptr && !has_to_clean_up(*heir, device)) {
      heir->record.add_awaiting_clean_up(device);
      *put(step.writes).mutable_container() = heir->record;
    }
    return heir != nullptr;
  };
  const auto handed_over = std::ranges::remove_if(listed, hand_over);
  if (handed_over.empty()) return;
  listed.erase(handed_over.begin(), listed.end());
  // After a crash the old list would have the device cleaned up under whoever has it by then.
  *put(step.writes).mutable_container() = ended.record;
}

bool awaits_peers_clean_up(const Container& container, ContainerTable& containers) {
  return std::ranges::any_of(containers.of_job(container.id().job), [&](const auto& entry) {
    const Container& other = entry.second;
    return other.is<phase::CleaningUp>() &&
           std::ranges::any_of(other.record.awaiting_clean_up(), [&](const std::string& device) {
             return have_in_common(container, other, device);
           });
  });
}

bool awaits_peers_preparation(const Container& container, ContainerTable& containers) {
  return std::ranges::any_of(container.record.assignment().peers(),
                             [&](const pb::Assignment& peer) {
                               const Container* other = containers.find(id_of(peer));
                               return other != nullptr && is_unprepared(*other);
                             });
}

std::vector<Container*> waiting_peers(const Container& container, ContainerTable& containers) {
  std::vector<Container*> waiting;
  for (auto& [id, other] : containers.of_job(container.id().job)) {
    const bool has_peers = !container.record.assignment().peers().empty() ||
                           !other.record.assignment().peers().empty();
    if (has_peers && &other != &container &&
        (other.is<phase::AwaitingDevices>() || other.is<phase::AwaitingPeers>()))
      waiting.push_back(&other);
  }
  return waiting;
}

}  // namespace berth::core
