#include "core/node/environment.hpp"

#include "core/model/peers.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using Ids = std::vector<std::string>;

constexpr const char* kUnset = "(unset)";

pb::FoundDevice nvidia(const std::string& id, std::uint32_t minor_number,
                       const std::string& bus_id) {
  pb::FoundDevice card = gpu(id, minor_number);
  card.set_bus_id(bus_id);
  card.set_memory_mib(1000);
  return card;
}

pb::FoundDevice amd(const std::string& id, std::uint32_t index, bool has_uuid = true) {
  pb::FoundDevice card = gpu(id, 128 + index);
  card.set_index(index);
  card.set_visible_variable(has_uuid ? "ROCR_VISIBLE_DEVICES" : "");
  return card;
}

/// On the bus the cards are in the order C, A, D, B, which neither their ids nor their files show.
class Environment : public testing::Test {
 protected:
  Environment() {
    isolating.set_isolation("cgroup-v2");
    find({nvidia("A", 0, "00000000:1A:00.0"), nvidia("B", 1, "00000001:00:00.0"),
          nvidia("C", 2, "00000000:09:00.0"), nvidia("D", 3, "00000000:B2:00.0")},
         "nvidia");
  }

  void find(const std::vector<pb::FoundDevice>& devices, const std::string& plugin) {
    inventory = core::Inventory({}, "boot-1", std::vector{plugin}, {});
    inventory.merge(discovery(devices, plugin), {});
  }

  void assign(const Ids& own, const Ids& peers = {}, std::int64_t share = kWhole) {
    pb::Assignment peer = assignment("1.0.1.1", peers, share);
    *launch.mutable_assignment() = assignment("1.0.0.1", own, share);
    core::make_peers({launch.mutable_assignment(), &peer});
  }

  [[nodiscard]] std::string value(const std::string& name) const {
    Ids found;
    for (const auto& entry : core::job_environment(launch, inventory, isolating)) {
      if (entry.starts_with(name + '=')) found.push_back(entry.substr(name.size() + 1));
    }
    return found.empty() ? kUnset : only(found);
  }

  pb::NodeStatus isolating;
  core::Inventory inventory{{}, "boot-1", {}, {}};
  pb::Launch launch;
};

TEST_F(Environment, ATaskCountsItsCardsFromZeroInTheOrderOfTheBus) {
  launch.add_environment("CUDA_DEVICE_ORDER=FASTEST_FIRST");
  assign({"B", "D"});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "0,1");
  EXPECT_EQ(value("CUDA_DEVICE_ORDER"), "PCI_BUS_ID");
  EXPECT_EQ(value("BERTH_DEVICE_PATHS"), "/dev/card3,/dev/card1");
  EXPECT_EQ(value("BERTH_RESOURCES"),
            R"({"gpu":{"addresses":["0","1"],"ids":["D","B"],"ordinals":["0","1"],"share":1.0}})");
}

TEST_F(Environment, ThePeersCardsAreCountedAndNotListed) {
  assign({"B", "A"}, {"C", "D"});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "1,3");
  EXPECT_EQ(value("BERTH_PEER_DEVICE_PATHS"), "/dev/card2,/dev/card3");
  EXPECT_EQ(value("BERTH_RESOURCES"),
            R"({"gpu":{"addresses":["1","3"],"ids":["A","B"],"ordinals":["0","1"],"share":1.0}})");
  assign({}, {"C"});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "");
}

TEST_F(Environment, WithoutIsolationTheCardsKeepTheirIds) {
  isolating.set_isolation("off");
  assign({"B"}, {"C"});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "B");
  EXPECT_EQ(value("CUDA_DEVICE_ORDER"), kUnset);
  EXPECT_EQ(value("BERTH_RESOURCES"), R"({"gpu":{"addresses":["B"],"ids":["B"],"share":1.0}})");
}

TEST_F(Environment, NoCardIsNumberedWhileOnesPlaceIsUncertain) {
  auto instance = nvidia("MIG-1", 1, "00000000:01:00.0");
  instance.set_parent("card");
  find({nvidia("A", 0, "00000000:02:00.0"), instance, nvidia("nowhere", 2, "")}, "nvidia");
  assign({"MIG-1"});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "MIG-1");
  for (const char* peer : {"MIG-1", "nowhere"}) {
    assign({"A"}, {peer});
    EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "A") << peer;
  }
}

TEST_F(Environment, AmdCardsAreCountedInTheOrderOfTheKernelsTopology) {
  find({amd("X", 10), amd("partition", 2, false), amd("Y", 9)}, "amd");
  assign({"X", "partition"}, {"Y"});
  EXPECT_EQ(value("ROCR_VISIBLE_DEVICES"), "0,2");
  EXPECT_EQ(value("CUDA_DEVICE_ORDER"), kUnset);
  isolating.set_isolation("off");
  EXPECT_EQ(value("ROCR_VISIBLE_DEVICES"), kUnset);
}

TEST_F(Environment, AnotherPluginsDeviceIsNumberedIfTheGuardKnowsItAsACard) {
  find({gpu("A", 0), gpu("B", 1)}, "static");
  assign({"A"}, {"B"});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "A");
  std::vector known{nvidia("", 0, "0000:b2:00.0"), nvidia("", 1, "0000:09:00.0")};
  for (auto& card : known) card.set_plugin("nvidia");
  inventory.merge(discovery(known, "guard"), {});
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "1");
}

TEST_F(Environment, AShareIsToldItsMemoryAndKeepsFrameworksFromTakingTheCard) {
  launch.add_environment("BERTH_GPU_MEMORY_LIMIT=1");
  launch.add_environment("XLA_PYTHON_CLIENT_PREALLOCATE=true");
  assign({"A"}, {}, kWhole / 4);
  EXPECT_EQ(value("BERTH_GPU_MEMORY_LIMIT"), std::to_string(250 * kMiB));
  EXPECT_EQ(value("TF_FORCE_GPU_ALLOW_GROWTH"), "true");
  EXPECT_EQ(value("XLA_PYTHON_CLIENT_PREALLOCATE"), "true");
  assign({"A"});
  EXPECT_EQ(value("BERTH_GPU_MEMORY_LIMIT"), kUnset);
  EXPECT_EQ(value("TF_FORCE_GPU_ALLOW_GROWTH"), kUnset);
  launch.clear_environment();
  assign({"A"}, {}, kWhole / 4);
  EXPECT_EQ(value("XLA_PYTHON_CLIENT_PREALLOCATE"), "false");
}

}  // namespace
}  // namespace berth::test
