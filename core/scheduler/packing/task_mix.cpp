#include "core/scheduler/packing/task_mix.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "core/scheduler/packing/node_states.hpp"

namespace berth::core::packing {
namespace {

constexpr std::size_t kMaxEntries = 1024;
constexpr double kMaxArrayWeight = 512;
constexpr double kNewsFraction = 1.0 / 16;
constexpr double kForgotten = 0.01;

/// Keeps the three leading bits, so amounts within about a fifth of each other fall together.
std::uint64_t coarse(std::int64_t amount) {
  const auto bits = static_cast<std::uint64_t>(amount);
  return bits & ~(std::max<std::uint64_t>(1, std::bit_floor(bits) / 4) - 1);
}

}  // namespace

void TaskMix::add(const pb::Resources& shape, std::uint32_t tasks) {
  if (tasks == 0) return;
  const double weight =
      std::min({static_cast<double>(tasks), 4 * std::sqrt(tasks), kMaxArrayWeight});
  weight_ += weight;
  news_ += weight;
  for (const auto& request : shape.devices()) {
    if (request.amount() <= 0) continue;
    Entry& entry =
        entries_[fmt::format(FMT_COMPILE("{} {} {} {}"), request.amount(), coarse(shape.cpu()),
                             coarse(shape.memory_bytes()), requirements_of(request))];
    if (entry.weight == 0) entry.request = request;
    entry.weight += weight;
    const double part = weight / entry.weight;
    entry.cpu += part * (static_cast<double>(shape.cpu()) - entry.cpu);
    entry.memory += part * (static_cast<double>(shape.memory_bytes()) - entry.memory);
  }
  if (entries_.size() > kMaxEntries) drop_lightest();
}

bool TaskMix::has_news() const {
  return news_ > kNewsFraction * weight_;
}

void TaskMix::settle(double window) {
  news_ = 0;
  if (weight_ <= window) return;
  for (auto& [key, entry] : entries_) entry.weight *= window / weight_;
  weight_ = window;
  std::erase_if(entries_, [](const auto& entry) { return entry.second.weight < kForgotten; });
}

void TaskMix::drop_lightest() {
  // Among equal weights the hash decides, as the order of the keys would drop by amount.
  std::vector<std::tuple<double, std::size_t, std::string>> order;
  order.reserve(entries_.size());
  for (const auto& [key, entry] : entries_)
    order.emplace_back(entry.weight, std::hash<std::string>()(key), key);
  std::ranges::sort(order);
  order.resize(order.size() / 4);
  for (const auto& lightest : order) entries_.erase(std::get<std::string>(lightest));
}

}  // namespace berth::core::packing
