#include "tools/berth-sim/pack/baselines.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "base/amounts.hpp"
#include "core/model/device_choice.hpp"
#include "core/scheduler/packing/node_choice.hpp"

namespace berth::sim {
namespace {

struct Task {
  explicit Task(const pb::Resources& resources) : cpu(resources.cpu()) {
    if (resources.devices().empty()) return;
    share = std::min(resources.devices(0).amount(), kWhole);
    gpus = resources.devices(0).amount() / share;
    models = resources.devices(0).model();
  }

  auto operator<=>(const Task&) const = default;

  std::int64_t cpu;
  std::int64_t gpus = 0;
  std::int64_t share = 0;
  std::string models;
};

struct Node {
  const core::Room* room = nullptr;
  std::int64_t cpu = 0;
  std::int64_t memory = 0;
  std::vector<std::int64_t> free;
  std::size_t model = 0;
  std::uint64_t version = 0;  ///< No two offers have the same.

  [[nodiscard]] bool has_room(const Task& task) const {
    return task.cpu <= cpu &&
           std::ranges::count_if(free, [&](auto left) { return left >= task.share; }) >= task.gpus;
  }

  [[nodiscard]] std::int64_t all_free() const { return std::reduce(free.begin(), free.end()); }
};

struct Bid {
  std::int64_t score = 0;
  std::optional<std::size_t> card;  ///< Nothing: the node's own pick, which is the fullest.
};

/// Asks every node that fits for a bid. The highest wins; of equal ones, the first by name.
class Auction : public core::PlacementPolicy {
 public:
  void offer(const std::string& name, const core::Room& room) override {
    Node node{&room, room.free_cpu(), room.free_memory(), {}, 0, ++offers_};
    const auto& devices = room.status().devices();
    for (const auto& device : devices) node.free.push_back(room.free_share(device));
    const std::string model = devices.empty() ? "" : devices[0].model();
    node.model = static_cast<std::size_t>(std::ranges::find(models_, model) - models_.begin());
    if (node.model == models_.size()) models_.push_back(model);
    nodes_[name] = std::move(node);
  }

  void withdraw(const std::string& name) override { nodes_.erase(name); }

  std::optional<core::Placement> place(const core::Demand& demand) override {
    const Task task(demand.resources);
    const std::vector<bool>& allowed = allowed_models(task);
    begin(task);
    std::optional<core::Placement> best;
    std::int64_t highest = 0;
    std::size_t position = 0;
    for (const auto& [name, node] : nodes_) {
      ++position;
      if (!allowed[node.model] || demand.resources.memory_bytes() > node.memory ||
          !node.has_room(task))
        continue;
      const Bid offered = bid(task, node, position);
      if (best && offered.score <= highest) continue;
      auto placement = core::place_on(name, *node.room, demand);
      if (!placement) continue;
      if (offered.card) {
        placement->devices[0].set_id(
            node.room->status().devices(static_cast<int>(*offered.card)).id());
      }
      best = std::move(placement);
      highest = offered.score;
    }
    return best;
  }

 protected:
  virtual void begin(const Task& /*task*/) {}
  virtual Bid bid(const Task& task, const Node& node, std::size_t position) = 0;

  /// By `Node::model`.
  const std::vector<bool>& allowed_models(const Task& task) {
    auto& allowed = allowed_[task.models];
    while (allowed.size() < models_.size()) {
      allowed.push_back(task.models.empty() ||
                        core::matches_model(task.models, models_[allowed.size()]));
    }
    return allowed;
  }

 private:
  std::map<std::string, Node> nodes_;
  std::vector<std::string> models_;
  std::map<std::string, std::vector<bool>> allowed_;
  std::uint64_t offers_ = 0;
};

class PublishedBestFit final : public Auction {
  Bid bid(const Task& task, const Node& node, std::size_t /*position*/) override {
    const double cpu = static_cast<double>(node.cpu - task.cpu) / (128 * kWhole);
    const double gpu =
        static_cast<double>(node.all_free() - (task.gpus * task.share)) / (8 * kWhole);
    return {static_cast<std::int64_t>(100 * (1 - ((cpu + gpu) / 2)))};
  }
};

class RandomFit final : public Auction {
 public:
  explicit RandomFit(std::uint64_t seed) : random_(seed) {}

 private:
  Bid bid(const Task& task, const Node& node, std::size_t /*position*/) override {
    Bid made{static_cast<std::int64_t>(random_() / 2)};
    if (task.gpus != 1) return made;
    std::size_t card = random_() % node.free.size();
    while (node.free[card] < task.share) card = random_() % node.free.size();
    made.card = card;
    return made;
  }

  std::mt19937_64 random_;
};

class Fgd final : public Auction {
 public:
  explicit Fgd(std::span<const pb::Resources> tasks) {
    std::map<Task, double> counts;
    for (const auto& task : tasks) ++counts[Task(task)];
    for (const auto& [task, count] : counts) typical_.push_back({task, count});
    std::ranges::stable_sort(typical_, std::greater(), &Typical::count);
    auto end = typical_.begin();
    while (covered_ < 0.95 * static_cast<double>(tasks.size())) covered_ += (end++)->count;
    typical_.erase(end, typical_.end());
  }

 private:
  struct Typical {
    Task task;
    double count = 0;
    const std::vector<bool>* allowed = nullptr;
  };

  /// By a node's position: its version, and its bid then.
  using Bids = std::vector<std::pair<std::uint64_t, Bid>>;

  void begin(const Task& task) override {
    constexpr std::size_t kMaxShapes = 1024;
    for (auto& typical : typical_) typical.allowed = &allowed_models(typical.task);
    if (bids_.size() > kMaxShapes) bids_.clear();
    current_ = &bids_[task];
  }

  Bid bid(const Task& task, const Node& node, std::size_t position) override {
    if (current_->size() <= position) current_->resize(position + 1);
    auto& [version, made] = (*current_)[position];
    if (std::exchange(version, node.version) != node.version) made = new_bid(task, node);
    return made;
  }

  [[nodiscard]] Bid new_bid(const Task& task, Node node) const {
    const double before = fragmentation(node);
    const auto score = [&] {
      return static_cast<std::int64_t>(100 / (1 + std::exp(fragmentation(node) - before)));
    };
    node.cpu -= task.cpu;
    if (task.gpus != 1) {
      for (std::int64_t i = 0; i < task.gpus; ++i) *std::ranges::find(node.free, kWhole) = 0;
      return {score()};
    }
    Bid best{-1};
    for (std::size_t card = 0; card < node.free.size(); ++card) {
      if (node.free[card] < task.share) continue;
      node.free[card] -= task.share;
      if (const auto scored = score(); scored > best.score) best = {scored, card};
      node.free[card] += task.share;
    }
    return best;
  }

  /// The free GPUs that the next task is expected not to be able to use.
  [[nodiscard]] double fragmentation(const Node& node) const {
    double sum = 0;
    for (const auto& [task, count, allowed] : typical_) {
      const bool fits = task.gpus > 0 && (*allowed)[node.model] && node.has_room(task);
      std::int64_t wasted = 0;
      for (const auto free : node.free) wasted += !fits || free < task.share ? free : 0;
      sum += count * static_cast<double>(wasted);
    }
    return sum / covered_ / kWhole;
  }

  std::vector<Typical> typical_;
  double covered_ = 0;
  std::map<Task, Bids> bids_;
  Bids* current_ = nullptr;
};

}  // namespace

std::unique_ptr<core::PlacementPolicy> make_published_best_fit() {
  return std::make_unique<PublishedBestFit>();
}

std::unique_ptr<core::PlacementPolicy> make_random_fit(std::uint64_t seed) {
  return std::make_unique<RandomFit>(seed);
}

std::unique_ptr<core::PlacementPolicy> make_fgd(std::span<const pb::Resources> tasks) {
  return std::make_unique<Fgd>(tasks);
}

}  // namespace berth::sim
