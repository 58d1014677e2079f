#include "core/scheduler/packing/valuation.hpp"

#include <algorithm>
#include <cmath>

#include "base/amounts.hpp"

namespace berth::core::packing {
namespace {

// The weights of the terms. None has a unit or belongs to a mix, and docs/packing.md shows the
// mixes on which they were chosen.

/// A leftover that fewer than this fraction of tasks can use may well stay empty.
constexpr double kRareFraction = 0.003;
constexpr double kStrandedWeight = 0.8;
constexpr double kVarianceWeight = 0.7;
constexpr double kMisfitWeight = 0.5;
constexpr double kModelPrice = 0.45;
constexpr double kBlockPrice = 0.15;
constexpr double kMaxPressure = 1.5;

// Whatever has arrived, larger tasks may come. These keep leftovers, cards and nodes in one piece
// where the mix is indifferent.
constexpr double kLargeLeftoverBonus = 0.05;
constexpr double kWholeCardBonus = 0.02;
constexpr double kWholeNodeBonus = 0.01;

double devices_in(std::int64_t amount) {
  return static_cast<double>(amount) / kWhole;
}

double demand_of(const TaskMix::Entry& entry) {
  return entry.weight * devices_in(entry.request.amount());
}

/// Every type expects one task of a device and a CPU, which is all there is at first.
const TaskMix::Entry& plain_task() {
  static const TaskMix::Entry task = [] {
    TaskMix::Entry entry{.weight = 1, .cpu = kWhole};
    entry.request.set_amount(kWhole);
    return entry;
  }();
  return task;
}

bool is_choosy(const TypeSet& suited, const std::string& kind, const DeviceTypes& types) {
  for (TypeId type = 0; type < suited.size(); ++type) {
    if (!suited[type] && types.kind(type) == kind) return true;
  }
  return false;
}

}  // namespace

struct Valuation::Claim {
  std::string kind;
  TypeSet suited;
  Block block;
  double demand = 0;
  double supply = 0;
};

Valuation::DemandPerDevice::DemandPerDevice(const Entries& entries, double TaskMix::Entry::*asked) {
  double tasks = 0;
  double devices = 0;
  for (const auto* entry : entries) {
    tasks += entry->weight;
    devices += demand_of(*entry);
    per_device_ += entry->weight * entry->*asked;
  }
  per_device_ /= devices;
  if (per_device_ <= 0) return;
  for (const auto* entry : entries) {
    const double excess = (entry->*asked / per_device_) - devices_in(entry->request.amount());
    variance_ += entry->weight * excess * excess / devices;
    fitting_.emplace_back(entry->*asked, entry->weight / tasks);
  }
  std::ranges::sort(fitting_);
  for (std::size_t i = 1; i < fitting_.size(); ++i) fitting_[i].second += fitting_[i - 1].second;
}

double Valuation::DemandPerDevice::stranded(double devices, double left) const {
  if (per_device_ <= 0) return 0;
  // Scarf's bound on the expected shortfall, which needs only the mean and the variance.
  const double lack = devices - (left / per_device_);
  return (lack + std::sqrt((lack * lack) + (kVarianceWeight * variance_ * devices))) / 2;
}

double Valuation::DemandPerDevice::fitting(double left) const {
  if (fitting_.empty() || left >= fitting_.back().first) return 1;
  const auto above =
      std::ranges::upper_bound(fitting_, left, {}, &std::pair<double, double>::first);
  return above == fitting_.begin() ? 0 : std::prev(above)->second;
}

double Valuation::Block::usable(const NodeState& state, std::int64_t whole) const {
  if (whole < devices) return 0;
  const std::int64_t by_devices = whole / devices;
  auto tasks = static_cast<double>(by_devices);
  if (cpu > 0) tasks = std::min(tasks, static_cast<double>(state.cpu) / cpu);
  if (memory > 0) tasks = std::min(tasks, static_cast<double>(state.memory) / memory);
  return static_cast<double>(devices * std::max<std::int64_t>(0, static_cast<std::int64_t>(tasks)));
}

Valuation::Valuation(const TaskMix& mix, DeviceTypes& types, const Supply& groups) {
  add_types(mix, types, groups);
  add_prices(mix, types, groups);
}

std::size_t Valuation::steps_of(std::int64_t share) {
  return static_cast<std::size_t>(std::min(share, kWhole)) * kSteps / kWhole;
}

/// For each size of share, its chance of coming to one card rather than to another that is in use.
Valuation::BySteps Valuation::crowding_of(const std::string& kind, const DeviceTypes& types,
                                          const Supply& groups) {
  BySteps rivals{};
  std::size_t nodes = 0;
  for (const auto* group : groups) {
    nodes += group->nodes.size();
    for (const auto& cards : group->state.cards) {
      if (cards.free == kWhole || types.kind(cards.type) != kind) continue;
      rivals[steps_of(cards.free)] +=
          static_cast<double>(cards.count) * static_cast<double>(group->nodes.size());
    }
  }
  const double few = 8 + (static_cast<double>(nodes) / 40);
  BySteps chances{};
  double with_room = 0;
  for (std::size_t size = kSteps; size > 0; --size) {
    with_room += rivals[size];
    chances[size] = few / (few + with_room);
  }
  return chances;
}

/// How much of each leftover gets filled, if tasks that fit it come at random until none does.
Valuation::BySteps Valuation::card_values(const Entries& entries, const BySteps& crowding) {
  struct Size {
    double rate = 0;
    double gain = 0;
  };
  double tasks = 0;
  for (const auto* entry : entries) tasks += entry->weight;
  std::map<std::size_t, Size> sizes;
  for (const auto* entry : entries) {
    const std::int64_t share = std::min(entry->request.amount(), kWhole);
    const std::size_t steps = std::max<std::size_t>(1, steps_of(share));
    const double rate = crowding[steps] * entry->weight / tasks;
    sizes[steps].rate += rate;
    sizes[steps].gain += rate * devices_in(share);
  }
  BySteps values{};
  for (std::size_t free = 1; free <= kSteps; ++free) {
    Size sum{.rate = kRareFraction};
    for (const auto& [steps, size] : sizes) {
      if (steps > free) break;
      sum.rate += size.rate;
      sum.gain += size.gain + (size.rate * values[free - steps]);
    }
    values[free] = std::max(values[free - 1], sum.gain / sum.rate);
  }
  for (std::size_t free = 1; free <= kSteps; ++free) {
    const double part = static_cast<double>(free) / kSteps;
    values[free] = std::lerp(values[free], part * part, kLargeLeftoverBonus);
  }
  values[kSteps] += kWholeCardBonus;
  return values;
}

void Valuation::add_types(const TaskMix& mix, DeviceTypes& types) {
  if (by_type_.size() < types.size()) add_types(mix, types, Supply());
}

void Valuation::add_types(const TaskMix& mix, DeviceTypes& types, const Supply& groups) {
  std::vector<Entries> takers(types.size(), {&plain_task()});
  for (const auto& [key, entry] : mix.entries()) {
    const TypeSet suited = types.suited_to(entry.request);
    for (std::size_t type = by_type_.size(); type < types.size(); ++type) {
      if (suited[type]) takers[type].push_back(&entry);
    }
  }
  std::map<std::string, BySteps> crowding;
  for (auto type = static_cast<TypeId>(by_type_.size()); type < types.size(); ++type) {
    const std::string& kind = types.kind(type);
    if (!crowding.contains(kind)) crowding[kind] = crowding_of(kind, types, groups);
    by_type_.push_back({.card = card_values(takers[type], crowding[kind]),
                        .cpu = DemandPerDevice(takers[type], &TaskMix::Entry::cpu),
                        .memory = DemandPerDevice(takers[type], &TaskMix::Entry::memory)});
  }
}

void Valuation::add_prices(const TaskMix& mix, DeviceTypes& types, const Supply& groups) {
  std::map<std::string, double> demand;
  std::map<std::pair<TypeSet, std::int64_t>, Claim> claims;
  for (const auto& [key, entry] : mix.entries()) {
    const std::string& kind = entry.request.kind();
    const TypeSet suited = types.suited_to(entry.request);
    if (std::ranges::count(suited, true) == 0) continue;
    demand[kind] += demand_of(entry);
    const std::int64_t devices = std::max<std::int64_t>(1, entry.request.amount() / kWhole);
    if (devices == 1 && !is_choosy(suited, kind, types)) continue;
    Claim& claim =
        claims.try_emplace({suited, devices}, Claim{kind, suited, {devices}}).first->second;
    claim.demand += demand_of(entry);
    claim.block.cpu = std::lerp(claim.block.cpu, entry.cpu, demand_of(entry) / claim.demand);
    claim.block.memory =
        std::lerp(claim.block.memory, entry.memory, demand_of(entry) / claim.demand);
  }
  if (claims.empty()) return;

  std::map<std::string, double> supply;
  for (const auto* group : groups) {
    const auto nodes = static_cast<double>(group->nodes.size());
    for (std::span<const Cards> rest = group->state.cards; !rest.empty();) {
      const Stock stock = take_stock(rest);
      supply[types.kind(stock.type)] += nodes * stock.fill;
      for (auto& [key, claim] : claims) {
        if (!claim.suited[stock.type]) continue;
        claim.supply +=
            nodes *
            (claim.block.devices == 1 ? stock.fill : claim.block.usable(group->state, stock.whole));
      }
    }
  }
  for (const auto& [key, claim] : claims) {
    // Above 1, what these tasks can use runs out before the cluster does.
    const auto devices = static_cast<double>(claim.block.devices);
    const double part_of_supply = (claim.supply + devices) / (supply[claim.kind] + devices);
    const double pressure =
        std::min(kMaxPressure, claim.demand / demand[claim.kind] / part_of_supply);
    add_price(claim, pressure * pressure * (devices == 1 ? kModelPrice : kBlockPrice));
  }
}

void Valuation::add_price(const Claim& claim, double price) {
  for (TypeId type = 0; type < by_type_.size(); ++type) {
    if (!claim.suited[type]) continue;
    if (claim.block.devices == 1) {
      by_type_[type].price += price;
      continue;
    }
    auto& blocks = by_type_[type].blocks;
    auto block = std::ranges::find(blocks, claim.block.devices, &Block::devices);
    if (block == blocks.end()) block = blocks.insert(block, claim.block);
    block->price += price;
    block->cpu = std::lerp(block->cpu, claim.block.cpu, price / block->price);
    block->memory = std::lerp(block->memory, claim.block.memory, price / block->price);
  }
}

Valuation::Stock Valuation::take_stock(std::span<const Cards>& cards) const {
  Stock stock{.type = cards.front().type};
  for (; !cards.empty() && cards.front().type == stock.type; cards = cards.subspan(1)) {
    const Cards& like = cards.front();
    stock.fill += static_cast<double>(like.count) * by_type_[stock.type].card[steps_of(like.free)];
    if (like.free == kWhole) stock.whole += like.count;
  }
  return stock;
}

double Valuation::value(const NodeState& state) const {
  const auto cpu = static_cast<double>(state.cpu);
  const auto memory = static_cast<double>(state.memory);
  double all_fill = 0;  // Left at 0 where there is one type.
  if (!state.cards.empty() && state.cards.front().type != state.cards.back().type) {
    for (std::span<const Cards> rest = state.cards; !rest.empty();)
      all_fill += take_stock(rest).fill;
  }

  double value = 0;
  for (std::span<const Cards> rest = state.cards; !rest.empty();) {
    const auto [type, fill, whole] = take_stock(rest);
    if (fill <= 0) continue;
    const TypeValue& worth = by_type_[type];
    const double part = all_fill > 0 ? fill / all_fill : 1;  // Types share the CPU and memory.
    const double by_cpu = worth.cpu.stranded(fill, part * cpu);
    const double by_memory = worth.memory.stranded(fill, part * memory);
    const double stranded = std::min(fill, std::sqrt((by_cpu * by_cpu) + (by_memory * by_memory)));
    const double misfit = 1 - std::min(worth.cpu.fitting(cpu), worth.memory.fitting(memory));
    value += fill - (kStrandedWeight * stranded) - (kMisfitWeight * misfit * fill);
    value += worth.price * (fill - stranded);
    if (whole < 2) continue;
    for (const auto& block : worth.blocks) value += block.price * block.usable(state, whole);
    value += kWholeNodeBonus * static_cast<double>(whole) * std::log2(static_cast<float>(whole));
  }
  return value;
}

}  // namespace berth::core::packing
