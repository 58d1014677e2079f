#include <map>
#include <set>
#include <tuple>

#include "core/amounts.hpp"
#include "core/device_choice.hpp"
#include "core/scheduler/placement.hpp"

namespace berth::core {
namespace {

/// The index that holds every node, for tasks that want no device. It orders nodes by all their
/// free devices, so such tasks go where they strand the fewest.
constexpr const char* kAnyKind = "";

class BestFit final : public PlacementPolicy {
 public:
  void offer(const std::string& node, const Capacity& capacity) override {
    withdraw(node);
    if (capacity.free_cpu() <= 0) return;
    Offer offer{&capacity, capacity.free_cpu(), {{kAnyKind, 0}}};
    for (const auto& device : capacity.status().devices()) {
      const auto free = capacity.free_share(device);
      offer.free[device.kind()] += free;
      offer.free[kAnyKind] += free;
      if (free < kWhole || attribute_of(device, kImageAttribute).empty()) continue;
      for (const auto key : {kImageAttribute, kImageNameAttribute}) {
        by_image_.insert(offer.images.emplace_back(attribute_of(device, key), node));
      }
    }
    for (const auto& [kind, free] : offer.free) by_kind_[kind].emplace(free, offer.cpu, node);
    offers_.emplace(node, std::move(offer));
  }

  void withdraw(const std::string& node) override {
    const auto entry = offers_.extract(node);
    if (!entry) return;
    for (const auto& image : entry.mapped().images) by_image_.erase(image);
    for (const auto& [kind, free] : entry.mapped().free) {
      by_kind_[kind].erase({free, entry.mapped().cpu, node});
    }
  }

  std::optional<Placement> place(const Demand& demand) override {
    const auto& devices = demand.resources.devices();
    for (const auto& request : devices) {
      if (auto placement = place_by_image(demand, request)) return placement;
    }
    const auto index = by_kind_.find(devices.empty() ? kAnyKind : devices[0].kind());
    if (index == by_kind_.end()) return std::nullopt;
    const Rank least{devices.empty() ? 0 : devices[0].amount(), demand.resources.cpu(), ""};
    for (auto rank = index->second.lower_bound(least); rank != index->second.end(); ++rank) {
      if (auto placement = place_on(std::get<std::string>(*rank), demand)) return placement;
    }
    return std::nullopt;
  }

 private:
  /// Free shares of a kind, free CPU, node name.
  using Rank = std::tuple<std::int64_t, std::int64_t, std::string>;

  struct Offer {
    const Capacity* capacity;
    std::int64_t cpu;
    std::map<std::string, std::int64_t> free;
    std::vector<std::pair<std::string, std::string>> images;
  };

  [[nodiscard]] std::optional<Placement> place_on(const std::string& node,
                                                  const Demand& demand) const {
    const Capacity& capacity = *offers_.at(node).capacity;
    if (!admits_user(capacity.status(), demand.uid, demand.user)) return std::nullopt;
    auto picked = capacity.pick(demand.resources);
    if (!picked) return std::nullopt;
    return Placement{node, std::move(*picked)};
  }

  /// The node where the fewest cards need programming, of those where some need none.
  [[nodiscard]] std::optional<Placement> place_by_image(const Demand& demand,
                                                        const pb::DeviceRequest& request) const {
    if (request.bitstream().empty()) return std::nullopt;
    const std::string& key =
        request.bitstream_sha256().empty() ? request.bitstream() : request.bitstream_sha256();
    std::optional<Placement> best;
    std::int64_t most = 0;
    for (auto entry = by_image_.lower_bound({key, ""});
         entry != by_image_.end() && entry->first == key && most < request.amount(); ++entry) {
      auto placement = place_on(entry->second, demand);
      if (!placement) continue;
      const auto ready = kWhole * std::ranges::count_if(
                                      offers_.at(entry->second).capacity->status().devices(),
                                      [&](const pb::Device& device) {
                                        return holds_image(device, request) &&
                                               std::ranges::count(placement->devices, device.id(),
                                                                  &pb::DeviceShare::id) > 0;
                                      });
      if (ready > std::exchange(most, std::max(most, ready))) best = std::move(placement);
    }
    return best;
  }

  std::map<std::string, Offer> offers_;
  std::map<std::string, std::set<Rank>> by_kind_;
  std::set<std::pair<std::string, std::string>>
      by_image_;  // A free card's image, by hash and by name, and its node.
};

}  // namespace

std::unique_ptr<PlacementPolicy> make_best_fit() {
  return std::make_unique<BestFit>();
}

}  // namespace berth::core
