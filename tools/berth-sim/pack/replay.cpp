#include "tools/berth-sim/pack/replay.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "base/amounts.hpp"
#include "core/scheduler/packing/placement.hpp"
#include "tools/berth-sim/pack/baselines.hpp"

namespace berth::sim {
namespace {

constexpr std::int64_t kPerMilli = kWhole / 1000;
constexpr std::uint32_t kUid = 1000;
constexpr std::size_t kMaxArrivals = 5'000'000;

/// Turns a trace into Berth's messages. Berth matches models loosely and the protocol exactly, so
/// each model gets a name that matches only itself.
class Translator {
 public:
  pb::NodeStatus status_of(const TraceNode& node) {
    pb::NodeStatus status;
    status.set_cpu(node.cpu_milli * kPerMilli);
    status.set_memory_bytes(node.memory_mib * kMiB);
    for (std::int64_t i = 0; i < node.gpus; ++i) {
      auto& device = *status.add_devices();
      device.set_id(std::to_string(i));
      device.set_kind("gpu");
      device.set_model(name_of(node.model));
      device.set_healthy(true);
    }
    return status;
  }

  pb::Resources resources_of(const TraceTask& task) {
    pb::Resources resources;
    resources.set_cpu(task.cpu_milli * kPerMilli);
    resources.set_memory_bytes(task.memory_mib * kMiB);
    if (task.demand_milli() == 0) return resources;
    auto& request = *resources.add_devices();
    request.set_kind("gpu");
    request.set_amount(task.demand_milli() * kPerMilli);
    for (const auto& model : task.models)
      *request.mutable_model() += (request.model().empty() ? "" : "|") + name_of(model);
    return resources;
  }

 private:
  std::string name_of(const std::string& model) {
    return std::to_string(numbers_.emplace(model, numbers_.size()).first->second);
  }

  std::map<std::string, std::size_t> numbers_;
};

/// Unlike std::shuffle, the same with every standard library.
std::vector<std::size_t> shuffled(std::size_t count, std::mt19937_64& random) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (; count > 1; --count) std::swap(order[count - 1], order[random() % count]);
  return order;
}

/// Positions in `tasks`, whose demand comes as near to `limit_milli` as the protocol has it.
Expected<std::vector<std::size_t>> draw_arrivals(std::span<const TraceTask> tasks,
                                                 std::int64_t limit_milli,
                                                 std::mt19937_64& random) {
  auto order = shuffled(tasks.size(), random);
  std::int64_t demand = 0;
  for (const auto& task : tasks) demand += task.demand_milli();
  if (demand == 0) return fail("no task asks for a GPU");
  if (demand >= limit_milli) {
    // The last of a shuffled list are a random choice.
    for (; demand > limit_milli; order.pop_back()) demand -= tasks[order.back()].demand_milli();
    return order;
  }
  while (order.size() < kMaxArrivals) {
    const std::size_t next = random() % tasks.size();
    demand += tasks[next].demand_milli();
    if (demand > limit_milli) return order;
    order.push_back(next);
  }
  return fail("the tasks are so small that over {} would be needed; use fewer nodes", kMaxArrivals);
}

std::unique_ptr<core::PlacementPolicy> make_policy(std::string_view name,
                                                   std::span<const pb::Resources> tasks,
                                                   std::uint64_t seed) {
  if (name == "packer") return core::make_packer();
  if (name == "least-left") return core::make_best_fit();
  if (name == "best-fit") return make_published_best_fit();
  if (name == "random") return make_random_fit(seed);
  if (name == "fgd") return make_fgd(tasks);
  return nullptr;
}

class Cluster {
 public:
  explicit Cluster(core::PlacementPolicy& policy) : policy_(policy) {}

  /// Names break ties, so they follow the order in which nodes are added.
  void add(const TraceNode& node, pb::NodeStatus status) {
    auto& [name, added] = *nodes_.try_emplace(fmt::format("{:09}", nodes_.size())).first;
    added.model = node.model;
    added.capacity.set_status(std::move(status));
    policy_.offer(name, added.capacity);
  }

  /// Whether the task found room. The node checks the placement, as a real one does.
  Expected<bool> submit(const TraceTask& task, const pb::Resources& resources) {
    core::Demand demand{.resources = resources, .uid = kUid};
    if (resources.devices().empty() && !task.models.empty()) {
      demand.accepts = [&](const std::string& node, const core::Room& /*room*/) {
        return std::ranges::binary_search(task.models, nodes_.at(node).model);
      };
    }
    policy_.observe(resources, 1);
    const auto placement = policy_.place(demand);
    if (!placement) return false;

    pb::Assignment assignment;
    *assignment.mutable_container() = core::to_ref({.job = core::JobId{++jobs_}});
    assignment.mutable_user()->set_uid(kUid);
    assignment.set_cpu(resources.cpu());
    assignment.set_memory_bytes(resources.memory_bytes());
    assignment.mutable_devices()->Add(placement->devices.begin(), placement->devices.end());
    Node& node = nodes_.at(placement->node);
    if (const auto checked = node.capacity.check(assignment); !checked)
      return fail("the policy chose a node without room: {}", checked.error().message);
    if (!task.models.empty() && !std::ranges::binary_search(task.models, node.model))
      return fail("the policy chose a {}, which the task does not allow", node.model);
    node.capacity.add_container(assignment);
    policy_.offer(placement->node, node.capacity);
    return true;
  }

 private:
  struct Node {
    std::string model;
    core::Capacity capacity;
  };

  core::PlacementPolicy& policy_;
  std::map<std::string, Node> nodes_;
  std::uint64_t jobs_ = 0;
};

/// Averages the records by their percentage of arrived demand.
class Curve {
 public:
  explicit Curve(std::int64_t gpus) : milli_per_percent_(gpus * 10) {}

  void record(std::int64_t arrived_milli, std::int64_t allocated_milli) {
    const auto percent = (arrived_milli + (milli_per_percent_ / 2)) / milli_per_percent_;
    Point& point = points_.at(static_cast<std::size_t>(percent));
    point.last = static_cast<double>(allocated_milli) / static_cast<double>(milli_per_percent_);
    point.sum += point.last;
    ++point.records;
  }

  /// On a small cluster a task can step over a percentage, which then has the last figure before.
  [[nodiscard]] std::array<double, kFinalPercent + 1> means() const {
    std::array<double, kFinalPercent + 1> means{};
    double last = 0;
    for (std::size_t percent = 0; percent <= kFinalPercent; ++percent) {
      const Point& point = points_[percent];
      means[percent] = point.records == 0 ? last : point.sum / point.records;
      if (point.records > 0) last = point.last;
    }
    return means;
  }

 private:
  struct Point {
    double sum = 0;
    double last = 0;
    int records = 0;
  };

  std::int64_t milli_per_percent_;
  std::array<Point, kFinalPercent + 1> points_;
};

}  // namespace

Expected<Replay> replay(std::span<const TraceNode> nodes, std::span<const TraceTask> tasks,
                        std::string_view policy, std::uint64_t seed) {
  Replay result;
  for (const auto& node : nodes) result.gpus += node.gpus;
  if (result.gpus == 0) return fail("no node has a GPU");
  std::mt19937_64 random(seed);
  const auto arrivals =
      draw_arrivals(tasks, result.gpus * 10 * std::int64_t{kFinalPercent}, random);
  if (!arrivals) return tl::unexpected(arrivals.error());

  Translator translator;
  std::vector<pb::Resources> resources;
  resources.reserve(tasks.size());
  for (const auto& task : tasks) resources.push_back(translator.resources_of(task));
  const auto placer = make_policy(policy, resources, random());
  if (!placer) return fail("there is no policy named {}", policy);
  Cluster cluster(*placer);
  for (const auto node : shuffled(nodes.size(), random))
    cluster.add(nodes[node], translator.status_of(nodes[node]));

  Curve curve(result.gpus);
  std::int64_t arrived_milli = 0;
  std::int64_t allocated_milli = 0;
  for (const auto task : *arrivals) {
    const auto placed = cluster.submit(tasks[task], resources[task]);
    if (!placed) return tl::unexpected(placed.error());
    arrived_milli += tasks[task].demand_milli();
    if (*placed) {
      allocated_milli += tasks[task].demand_milli();
      ++result.placed;
    }
    curve.record(arrived_milli, allocated_milli);
  }
  result.arrived = arrivals->size();
  result.allocated = curve.means();
  return result;
}

}  // namespace berth::sim
