#include <fmt/compile.h>

#include <algorithm>
#include <cmath>

#include "base/amounts.hpp"
#include "core/scheduler/packing/node_choice.hpp"
#include "core/scheduler/packing/placement.hpp"
#include "core/scheduler/packing/ranking.hpp"
#include "core/scheduler/packing/valuation.hpp"

namespace berth::core {
namespace packing {
namespace {

/// Losses are rounded to this many devices, so that near ties go by name. That fills the cluster
/// from one end and keeps the other whole.
constexpr double kLossStep = 0.01;

/// The mix remembers about this many tasks, or this many for each node. Snapshots are a fixed
/// fraction of that apart, so their cost for each task does not grow with the nodes.
constexpr std::size_t kMinWindow = 4096;
constexpr std::size_t kWindowPerNode = 4;

/// A cluster is split by a hash of the names into pools of at least this many nodes, and a task
/// goes to the first pool with room. That bounds its cost, and a pool offers choice enough.
constexpr std::size_t kMinPoolNodes = 640;

/// For each pool. At 12 bytes a slot that is 12 MB for a pool in which no two nodes are alike.
constexpr std::size_t kMaxRankings = 512;

/// Tries one shape of task on node states.
class Trial {
 public:
  Trial(const pb::Resources& shape, DeviceTypes& types, const Valuation& valuation)
      : shape_(shape), types_(types), valuation_(valuation) {
    for (const auto& request : shape.devices()) suited_.push_back(types.suited_to(request));
  }

  /// What a node of the group loses by taking the task.
  Score score(const NodeGroups::Group& group) {
    const NodeState& state = group.state;
    if (!may_fit(state)) return kNoFit;
    after_ = state;
    after_.cpu -= shape_.cpu();
    after_.memory -= shape_.memory_bytes();
    chosen_.assign(suited_.size(), {});
    double used = 0;
    std::optional<double> value;
    for (std::size_t i = 0; i < suited_.size(); ++i) {
      const std::int64_t amount = shape_.devices(static_cast<int>(i)).amount();
      value = amount > kWhole ? take_several(suited_[i], amount / kWhole)
                              : take_one(suited_[i], static_cast<std::int32_t>(amount), chosen_[i]);
      if (!value) return kNoFit;
      used += static_cast<double>(amount) / kWhole;
    }
    const double loss = group.value - (value ? *value : valuation_.value(after_));
    const double steps = std::clamp(std::floor(((loss - used) / kLossStep) + 0.5), -1e9, 1e9);
    return (2 * static_cast<Score>(steps)) + (has_other_kinds(state) ? 1 : 0);
  }

  /// After `score`: the sort of card that a request for a share, or for one device, should get.
  [[nodiscard]] const Cards& chosen(int request) const {
    return chosen_[static_cast<std::size_t>(request)];
  }

 private:
  /// Rules out most states before they are copied.
  [[nodiscard]] bool may_fit(const NodeState& state) const {
    if (shape_.cpu() > state.cpu || shape_.memory_bytes() > state.memory) return false;
    return suited_.empty() || std::ranges::any_of(state.cards, [&](const Cards& cards) {
             return cards.free >= std::min(shape_.devices(0).amount(), kWhole) &&
                    suited_[0][cards.type];
           });
  }

  static void take(NodeState& state, std::size_t at, std::int32_t share) {
    const Cards left{state.cards[at].type, state.cards[at].free - share, 1};
    --state.cards[at].count;
    if (left.free > 0)
      state.cards.insert(state.cards.begin() + static_cast<std::ptrdiff_t>(at), left);
  }

  std::optional<double> take_one(const TypeSet& suited, std::int32_t share, Cards& chosen) {
    std::optional<double> most;
    for (std::size_t at = 0; at < after_.cards.size(); ++at) {
      const Cards& cards = after_.cards[at];
      if (cards.count == 0 || cards.free < share || !suited[cards.type]) continue;
      tried_ = after_;
      take(tried_, at, share);
      const double value = valuation_.value(tried_);
      if (most && value <= *most) continue;
      most = value;
      chosen = cards;
      std::swap(best_, tried_);
    }
    if (most) std::swap(after_, best_);
    return most;
  }

  /// Where a node mixes types this is an estimate, since links decide which devices are taken.
  std::optional<double> take_several(const TypeSet& suited, std::int64_t count) {
    for (auto& cards : after_.cards) {
      if (cards.free < kWhole || !suited[cards.type]) continue;
      const std::int64_t taken = std::min(count, cards.count);
      cards.count -= taken;
      count -= taken;
    }
    if (count > 0) return std::nullopt;
    return valuation_.value(after_);
  }

  /// Breaks ties in favour of nodes where the task's CPU is taken from no other kind of device.
  [[nodiscard]] bool has_other_kinds(const NodeState& state) const {
    return std::ranges::any_of(state.cards, [&](const Cards& cards) {
      if (!suited_.empty() && suited_[0][cards.type]) return false;
      return std::ranges::count(shape_.devices(), types_.kind(cards.type),
                                &pb::DeviceRequest::kind) == 0;
    });
  }

  const pb::Resources& shape_;
  const DeviceTypes& types_;
  const Valuation& valuation_;
  std::vector<TypeSet> suited_;
  std::vector<Cards> chosen_;
  NodeState after_;
  NodeState tried_;
  NodeState best_;
};

/// Equal for shapes that score alike.
std::string key_of(const pb::Resources& shape) {
  std::string key = fmt::format(FMT_COMPILE("{} {}"), shape.cpu(), shape.memory_bytes());
  for (const auto& request : shape.devices())
    key += fmt::format(FMT_COMPILE(" {} {}"), request.amount(), requirements_of(request));
  return key;
}

/// Some of the nodes, and their rankings for the shapes that were asked about last.
class Pool {
 public:
  NodeGroups groups;

  void revalue(const Valuation& valuation) {
    groups.revalue([&](const NodeState& state) { return valuation.value(state); });
    rankings_.clear();
  }

  /// Leaves `trial` at the node that it returns.
  std::optional<Ranking::Choice> choose(const Demand& demand, const std::string& key,
                                        Trial& trial) {
    if (rankings_.size() > kMaxRankings) {
      std::erase_if(rankings_, [&](const auto& entry) {
        return entry.second.last_use + (kMaxRankings / 2) < uses_;
      });
    }
    auto& [ranking, last_use] = rankings_[key];
    last_use = ++uses_;
    ranking.update(groups, [&](const NodeGroups::Group& group) { return trial.score(group); });
    auto choice = ranking.first(groups, demand);
    if (choice) trial.score(groups.slots()[choice->slot]);
    return choice;
  }

 private:
  struct CachedRanking {
    Ranking ranking;
    std::uint64_t last_use = 0;
  };

  std::map<std::string, CachedRanking> rankings_;
  std::uint64_t uses_ = 0;
};

class Packer final : public PlacementPolicy {
 public:
  void offer(const std::string& node, const Room& room) override {
    withdraw(node);
    NodeState state = state_of(room, types_);
    valuation_.add_types(mix_, types_);
    const double value = valuation_.value(state);
    groups_of(node).add(node, room, std::move(state), value);
    bitstreams_.add(node, room);
  }

  void withdraw(const std::string& node) override {
    groups_of(node).remove(node);
    bitstreams_.remove(node);
  }

  /// Only this takes a snapshot, so offers that are taken back leave no trace.
  void observe(const pb::Resources& shape, std::uint32_t tasks) override {
    mix_.add(shape, tasks);
    std::size_t nodes = 0;
    for (const auto& pool : pools_) nodes += pool.groups.node_count();
    if (mix_.has_news() || nodes > nodes_at_snapshot_ + (nodes_at_snapshot_ / 8))
      take_snapshot(nodes);
  }

  std::optional<Placement> place(const Demand& demand) override {
    if (auto placement = bitstreams_.place(demand)) return placement;
    Trial trial(demand.resources, types_, valuation_);
    const std::string key = key_of(demand.resources);
    // As good as a random start, so that all pools see the same mix.
    std::uint64_t start = 0;
    for (const auto& pool : pools_) start ^= pool.groups.fingerprint();
    start %= pools_.size();
    for (std::size_t turn = 0; turn < pools_.size(); ++turn) {
      auto choice = pools_[(start + turn) % pools_.size()].choose(demand, key, trial);
      if (!choice) continue;
      for (int i = 0; i < demand.resources.devices_size(); ++i) {
        const auto& request = demand.resources.devices(i);
        if (request.amount() <= kWhole && request.bitstream().empty())
          use_card(*choice, request.kind(), trial.chosen(i));
      }
      return std::move(choice->placement);
    }
    return std::nullopt;
  }

 private:
  NodeGroups& groups_of(const std::string& node) {
    return pools_[std::hash<std::string>()(node) % pools_.size()].groups;
  }

  [[nodiscard]] Valuation::Supply supply() const {
    Valuation::Supply groups;
    for (const auto& pool : pools_) {
      for (const auto& [state, slot] : pool.groups.by_state())
        groups.push_back(&pool.groups.slots()[slot]);
    }
    return groups;
  }

  void take_snapshot(std::size_t nodes) {
    nodes_at_snapshot_ = nodes;
    if (const auto count = std::max<std::size_t>(1, nodes / kMinPoolNodes);
        count != pools_.size()) {
      const auto groups = supply();
      const auto old_pools = std::exchange(pools_, std::vector<Pool>(count));
      for (const auto* group : groups) {
        for (const auto& [node, room] : group->nodes)
          groups_of(node).add(node, *room, group->state, group->value);
      }
    }
    mix_.settle(static_cast<double>(std::max(kMinWindow, kWindowPerNode * nodes)));
    valuation_ = Valuation(mix_, types_, supply());
    for (auto& pool : pools_) pool.revalue(valuation_);
  }

  /// Replaces the node's own pick of one device with a card of the wanted sort.
  void use_card(Ranking::Choice& choice, const std::string& kind, const Cards& wanted) {
    const Room& room = *choice.room;
    const auto is_wanted = [&](const pb::Device& device) {
      return room.free_share(device) == wanted.free && types_.type_of(device) == wanted.type;
    };
    const auto& devices = room.status().devices();
    const auto picked = std::ranges::find(choice.placement.devices, kind, &pb::DeviceShare::kind);
    if (is_wanted(*std::ranges::find(devices, picked->id(), &pb::Device::id))) return;
    const auto card = std::ranges::find_if(devices, is_wanted);
    if (card != devices.end()) picked->set_id(card->id());
  }

  DeviceTypes types_;
  std::vector<Pool> pools_ = std::vector<Pool>(1);
  BitstreamIndex bitstreams_;
  TaskMix mix_;
  Valuation valuation_;
  std::size_t nodes_at_snapshot_ = 0;
};

}  // namespace
}  // namespace packing

std::unique_ptr<PlacementPolicy> make_packer() {
  return std::make_unique<packing::Packer>();
}

}  // namespace berth::core
