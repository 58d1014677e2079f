#include <map>
#include <set>
#include <tuple>

#include "core/scheduler/packing/node_choice.hpp"
#include "core/scheduler/packing/placement.hpp"

namespace berth::core {
namespace {

/// The index that holds every node, for tasks that want no device. It orders nodes by all their
/// free devices, so such tasks go where they strand the fewest.
constexpr const char* kAnyKind = "";

class BestFit final : public PlacementPolicy {
 public:
  void offer(const std::string& node, const Room& room) override {
    withdraw(node);
    if (room.free_cpu() <= 0) return;
    bitstreams_.add(node, room);
    Offer offer{&room, room.free_cpu(), {{kAnyKind, 0}}};
    for (const auto& device : room.status().devices()) {
      const auto free = room.free_share(device);
      offer.free[device.kind()] += free;
      offer.free[kAnyKind] += free;
    }
    for (const auto& [kind, free] : offer.free) by_kind_[kind].emplace(free, offer.cpu, node);
    offers_.emplace(node, std::move(offer));
  }

  void withdraw(const std::string& node) override {
    const auto entry = offers_.extract(node);
    if (!entry) return;
    bitstreams_.remove(node);
    for (const auto& [kind, free] : entry.mapped().free) {
      by_kind_[kind].erase({free, entry.mapped().cpu, node});
    }
  }

  std::optional<Placement> place(const Demand& demand) override {
    if (auto placement = bitstreams_.place(demand)) return placement;
    const auto& devices = demand.resources.devices();
    const auto index = by_kind_.find(devices.empty() ? kAnyKind : devices[0].kind());
    if (index == by_kind_.end()) return std::nullopt;
    const Rank least{devices.empty() ? 0 : devices[0].amount(), demand.resources.cpu(), ""};
    for (auto rank = index->second.lower_bound(least); rank != index->second.end(); ++rank) {
      const auto& node = std::get<std::string>(*rank);
      if (auto placement = place_on(node, *offers_.at(node).room, demand)) return placement;
    }
    return std::nullopt;
  }

 private:
  /// Free shares of a kind, free CPU, node name.
  using Rank = std::tuple<std::int64_t, std::int64_t, std::string>;

  struct Offer {
    const Room* room;
    std::int64_t cpu;
    std::map<std::string, std::int64_t> free;
  };

  std::map<std::string, Offer> offers_;
  std::map<std::string, std::set<Rank>> by_kind_;
  BitstreamIndex bitstreams_;
};

}  // namespace

std::unique_ptr<PlacementPolicy> make_best_fit() {
  return std::make_unique<BestFit>();
}

}  // namespace berth::core
