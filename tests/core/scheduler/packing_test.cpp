#include <functional>

#include "core/model/device_choice.hpp"
#include "core/scheduler/packing/placement.hpp"
#include "core/scheduler/packing/task_mix.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using core::Demand;
using core::Placement;

constexpr std::int64_t kGiB = 1024 * kMiB;

Demand needing(std::int64_t gpu, std::int64_t cpus = 1, const std::string& model = "") {
  Demand demand{.uid = kAlice.uid};
  demand.resources.set_cpu(cpus * kWhole);
  if (gpu == 0) return demand;
  auto& request = *demand.resources.add_devices();
  request.set_kind("gpu");
  request.set_amount(gpu);
  request.set_model(model);
  return demand;
}

pb::NodeStatus machine_of(std::uint32_t gpus, const std::string& model, std::int64_t cpus = 64) {
  auto status = machine(gpus);
  status.set_cpu(cpus * kWhole);
  for (auto& device : *status.mutable_devices()) device.set_model(model);
  return status;
}

pb::Device& add_fpga(pb::NodeStatus& status, const std::string& image = "") {
  auto& device = *status.add_devices() =
      offered(gpu(fmt::format("fpga{}", status.devices_size()), 0));
  device.set_kind("fpga");
  device.set_programmable(true);
  if (image.empty()) return device;
  auto& attribute = *device.add_attributes();
  attribute.set_key(std::string(core::kBitstreamAttribute));
  attribute.set_value(image);
  return device;
}

void ask_for_fpga(Demand& demand, const std::string& image = "") {
  auto& request = *demand.resources.add_devices();
  request.set_kind("fpga");
  request.set_amount(kWhole);
  request.set_bitstream(image);
  request.set_bitstream_sha256(image);
}

/// "NODE DEVICE..."
std::string text_of(const std::optional<Placement>& placement) {
  if (!placement) return "nowhere";
  std::string text = placement->node;
  for (const auto& device : placement->devices) text += " " + device.id();
  return text;
}

using MakePolicy = std::unique_ptr<core::PlacementPolicy> (*)();

/// A policy and the nodes that are offered to it.
struct Floor {
  explicit Floor(MakePolicy make = core::make_packer) : policy(make()) {}

  void add(const std::string& node, const pb::NodeStatus& status) {
    nodes[node].set_status(status);
    policy->offer(node, nodes[node]);
  }

  core::ContainerId hold(const Demand& demand, const Placement& placement) {
    pb::Assignment held = assignment(fmt::format("{}.0.0.0", ++jobs), {});
    held.set_cpu(demand.resources.cpu());
    held.set_memory_bytes(demand.resources.memory_bytes());
    held.mutable_devices()->Add(placement.devices.begin(), placement.devices.end());
    auto& capacity = nodes.at(placement.node);
    must(capacity.check(held));
    capacity.add_container(held);
    policy->offer(placement.node, capacity);
    return core::id_of(held);
  }

  void release(const std::string& node, core::ContainerId id) {
    nodes.at(node).remove(id);
    policy->offer(node, nodes.at(node));
  }

  /// Takes a share of one card, whatever the policy would say.
  void occupy(const std::string& node, const std::string& card, std::int64_t share) {
    const auto held = assignment("1.0.0.0", {card}, share);
    hold(needing(share), {node, {held.devices(0)}});
  }

  void expect(const Demand& demand, int tasks) const {
    for (int i = 0; i < tasks; ++i) policy->observe(demand.resources, 1);
  }

  std::string where(const Demand& demand) const { return text_of(policy->place(demand)); }

  Placement submit(const Demand& demand) {
    expect(demand, 1);
    auto placement = must(policy->place(demand));
    hold(demand, placement);
    return placement;
  }

  std::map<std::string, core::Capacity> nodes;
  std::unique_ptr<core::PlacementPolicy> policy;
  int jobs = 0;
};

class AnyPolicy : public testing::TestWithParam<MakePolicy> {};
INSTANTIATE_TEST_SUITE_P(Placement, AnyPolicy,
                         testing::Values(core::make_best_fit, core::make_packer),
                         [](const auto& test) { return test.index == 0 ? "BestFit" : "Packer"; });

TEST_P(AnyPolicy, PutsFiveSharesOnEveryCardOfTwoNodes) {
  Floor floor(GetParam());
  floor.add("a", machine(8));
  floor.add("b", machine(8));
  std::map<std::string, int> by_card;
  for (int i = 0; i < 80; ++i) ++by_card[text_of(floor.submit(needing(1800)))];
  EXPECT_THAT(by_card, AllOf(SizeIs(16), testing::Each(testing::Pair(testing::_, 5))));
  EXPECT_EQ(floor.where(needing(1800)), "nowhere");
}

TEST_P(AnyPolicy, NeverAddsLeftoversTogether) {
  Floor floor(GetParam());
  floor.add("a", machine(2));
  floor.occupy("a", "gpu0", 5000);
  floor.occupy("a", "gpu1", 5000);
  EXPECT_EQ(floor.where(needing(8000)), "nowhere");
  floor.add("b", machine(1));
  EXPECT_EQ(floor.where(needing(8000)), "b gpu0");
}

TEST_P(AnyPolicy, SkipsNodesThatRefuseOrAreRefused) {
  Floor floor(GetParam());
  auto private_node = machine(1);
  private_node.set_only_uid(kBob.uid);
  floor.add("a", private_node);
  for (const auto* name : {"d", "c", "b"}) floor.add(name, machine(1));
  auto demand = needing(kWhole);
  EXPECT_EQ(floor.where(demand), "b gpu0");
  demand.accepts = [](const auto& node, const auto&) { return node != "b"; };
  EXPECT_EQ(floor.where(demand), "c gpu0");
  floor.policy->withdraw("c");
  EXPECT_EQ(floor.where(demand), "d gpu0");
  floor.policy->withdraw("d");
  EXPECT_EQ(floor.where(demand), "nowhere");
}

TEST_P(AnyPolicy, SteersToALoadedImage) {
  Floor floor(GetParam());
  auto blank = machine(0);
  add_fpga(blank);
  auto loaded = blank;
  add_fpga(loaded, "f00d");
  floor.add("a", blank);
  floor.add("b", loaded);
  auto demand = needing(0);
  ask_for_fpga(demand, "f00d");
  EXPECT_EQ(floor.where(demand), "b " + loaded.devices(1).id());
  demand.accepts = [](const auto& node, const auto&) { return node != "b"; };
  EXPECT_THAT(floor.where(demand), StartsWith("a "));
}

TEST_P(AnyPolicy, TakesTheBestLinkedDevices) {
  Floor floor(GetParam());
  auto status = machine(3);
  for (int i = 0; i < 3; ++i) status.mutable_devices(i)->set_numa_node(i % 2);
  floor.add("a", status);
  EXPECT_EQ(floor.where(needing(2 * kWhole)), "a gpu0 gpu2");
}

TEST_P(AnyPolicy, KeepsNodesAndCardsWholeWithNoHistory) {
  Floor floor(GetParam());
  floor.add("a", machine(8));
  floor.add("b", machine(8));
  floor.add("c", machine(0));
  for (int i = 0; i < 5; ++i) floor.occupy("b", fmt::format("gpu{}", i), kWhole);
  floor.occupy("b", "gpu7", 1000);
  EXPECT_EQ(floor.where(needing(kWhole)), "b gpu5");
  EXPECT_EQ(floor.where(needing(1000)), "b gpu7");
  EXPECT_EQ(floor.where(needing(0)), "c");
}

TEST(Packer, LeavesTheLeftoverThatTheMixCanUse) {
  const auto choice_after = [](std::int64_t common) {
    Floor floor;
    floor.add("a", machine(2));
    floor.occupy("a", "gpu0", 5000);
    floor.occupy("a", "gpu1", 3000);
    floor.expect(needing(common), 200);
    return floor.where(needing(2000));
  };
  EXPECT_EQ(choice_after(5000), "a gpu1");
  EXPECT_EQ(choice_after(7000), "a gpu0");
}

TEST(Packer, KeepsCpuForTheGpusThatNeedIt) {
  Floor floor;
  floor.add("a", machine_of(4, "", 32));
  floor.add("b", machine_of(4, "", 96));
  floor.expect(needing(kWhole, 8), 100);
  EXPECT_EQ(floor.where(needing(0, 16)), "b");
  EXPECT_THAT(floor.where(needing(kWhole, 24)), StartsWith("b "));
}

TEST(Packer, SparesAScarceModelUntilItsDemandFades) {
  Floor floor;
  floor.add("a", machine_of(2, "H100"));
  for (const auto* name : {"b", "c"}) floor.add(name, machine_of(2, "T4"));
  floor.expect(needing(kWhole, 1, "H100"), 100);
  floor.expect(needing(kWhole), 100);
  EXPECT_EQ(floor.where(needing(kWhole)), "b gpu0");
  floor.policy->observe(needing(kWhole).resources, 1'000'000);
  EXPECT_EQ(floor.where(needing(kWhole)), "b gpu0");
  floor.expect(needing(kWhole), 10'000);
  EXPECT_EQ(floor.where(needing(kWhole)), "a gpu0");
}

TEST(Packer, SparesAScarceModelWithinANode) {
  Floor floor;
  auto status = machine_of(3, "T4");
  status.mutable_devices(0)->set_model("H100");
  floor.add("a", status);
  floor.expect(needing(kWhole, 1, "H100"), 50);
  EXPECT_EQ(floor.where(needing(kWhole)), "a gpu1");
}

TEST(Packer, FindsTheLastRoomInAClusterOfManyPools) {
  Floor floor;
  for (int i = 0; i < 2000; ++i) floor.add(std::to_string(i), machine(i % 20 == 0 ? 1 : 0));
  for (int i = 0; i < 200; ++i) {
    const auto before = floor.where(needing(5000));
    const auto tried = must(floor.policy->place(needing(5000)));
    floor.release(tried.node, floor.hold(needing(5000), tried));
    ASSERT_EQ(floor.where(needing(5000)), before);
    floor.submit(needing(5000));
  }
  EXPECT_EQ(floor.where(needing(5000)), "nowhere");

  // The pools merge again.
  for (int i = 100; i < 2000; ++i) floor.policy->withdraw(std::to_string(i));
  floor.expect(needing(0), 100);
  EXPECT_EQ(floor.where(needing(0)), "0");
}

TEST(Packer, KeepsTheMixBounded) {
  core::packing::TaskMix mix;
  mix.add(needing(2 * kWhole).resources, 100);
  for (std::int64_t share = 1; share < 5000; ++share) mix.add(needing(share).resources, 1);
  EXPECT_LE(mix.entries().size(), 1024U);
  EXPECT_TRUE(std::ranges::any_of(mix.entries(), [](const auto& entry) {
    return entry.second.request.amount() == 2 * kWhole;
  }));
}

/// Random nodes and demands, with every feature that placement knows.
struct Dice {
  std::int64_t below(std::uint64_t limit) { return static_cast<std::int64_t>(random() % limit); }
  std::string model() { return std::array{"A100", "T4", "V100"}.at(random() % 3); }

  pb::NodeStatus node() {
    auto status = machine_of(static_cast<std::uint32_t>(below(3) * 4), model(), 8 << below(3));
    status.set_memory_bytes(below(3) * 32 * kGiB);
    for (auto& device : *status.mutable_devices()) {
      device.set_memory_mib(below(8) == 0 ? 16'384 : 81'920);
      device.set_healthy(below(12) != 0);
      device.set_single_only(below(12) == 0);
      if (below(12) == 0) device.set_model(model());
    }
    if (below(3) == 0) add_fpga(status, below(2) == 0 ? "f00d" : "");
    if (below(8) == 0) status.set_only_uid(kBob.uid);
    return status;
  }

  Demand demand() {
    constexpr std::array kAmounts{0, 1, 2500, 3333, 7000, 10'000, 10'000, 20'000, 40'000};
    auto made = needing(kAmounts.at(random() % kAmounts.size()), 1 + (3 * below(2)),
                        below(4) == 0 ? model() : "");
    if (below(4) == 0) made.resources.set_memory_bytes(16 * kGiB);
    if (!made.resources.devices().empty() && below(6) == 0)
      made.resources.mutable_devices(0)->set_memory_bytes(40 * kGiB);
    if (below(8) == 0) ask_for_fpga(made, below(2) == 0 ? "f00d" : "");
    if (below(4) == 0)
      made.accepts = [](const std::string& name, const auto&) { return name.back() % 3 == 0; };
    return made;
  }

  std::mt19937_64 random;
};

bool takes(const std::string& node, const core::Room& capacity, const Demand& demand) {
  return core::admits_user(capacity.status(), demand.uid) &&
         (!demand.accepts || demand.accepts(node, capacity)) && capacity.pick(demand.resources);
}

void expect_meets(const Floor& floor, const Demand& demand, const Placement& placement) {
  const auto& capacity = floor.nodes.at(placement.node);
  EXPECT_TRUE(takes(placement.node, capacity, demand));
  for (const auto& request : demand.resources.devices()) {
    std::int64_t given = 0;
    for (const auto& share : placement.devices) {
      const auto device =
          std::ranges::find(capacity.status().devices(), share.id(), &pb::Device::id);
      if (core::suits(*device, request)) given += share.share();
    }
    EXPECT_EQ(given, request.amount());
  }
}

// Nodes come, change and shrink below what they hold, and tasks start and end. The twin sees the
// same, and besides is asked other things and has placements taken back.
TEST_P(AnyPolicy, PlacesWhateverFitsAndIsNotSwayedByQuestions) {
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice{seeded(seed)};
    Floor floor(GetParam());
    Floor twin(GetParam());
    std::vector<std::tuple<std::string, core::ContainerId, core::ContainerId>> running;
    for (int step = 0; step < 1000; ++step) {
      if (step < 10 || dice.below(20) == 0) {
        const auto name = fmt::format("n{}", dice.below(seed * seed));
        const auto status = dice.node();
        floor.add(name, status);
        twin.add(name, status);
      }
      if (!running.empty() && dice.below(3) == 0) {
        std::swap(running[dice.random() % running.size()], running.back());
        const auto& [node, id, twin_id] = running.back();
        floor.release(node, id);
        twin.release(node, twin_id);
        running.pop_back();
      }
      const auto question = dice.demand();
      if (const auto tried = twin.policy->place(question))
        twin.release(tried->node, twin.hold(question, *tried));

      const auto demand = dice.demand();
      floor.expect(demand, 1);
      twin.expect(demand, 1);
      const auto placement = floor.policy->place(demand);
      ASSERT_EQ(twin.where(demand), text_of(placement));
      ASSERT_EQ(placement.has_value(), std::ranges::any_of(floor.nodes, [&](const auto& node) {
                  return takes(node.first, node.second, demand);
                }));
      if (!placement) continue;
      expect_meets(floor, demand, *placement);
      running.emplace_back(placement->node, floor.hold(demand, *placement),
                           twin.hold(demand, *placement));
    }
    EXPECT_GT(floor.jobs, 20);
  }
}

}  // namespace
}  // namespace berth::test
