// Which devices a request gets, and which file an image's id means.

#include "core/model/device_choice.hpp"

#include "core/model/capacity.hpp"
#include "core/node/bitstream_library.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using Ids = std::vector<std::string>;

TEST(Models, MatchAsPeopleTypeThem) {
  struct Case {
    const char* model;
    Ids matching;
    Ids others;
  };
  for (const auto& [model, matching, others] : std::vector<Case>{
           {"NVIDIA A100-SXM4-80GB",
            {"A100", "a100", " A 100 ", "A100 80GB", "a100-80g", "A100_80GiB", "80GB a100",
             "A100 80 GB", "A100\u00a080GB", "A100-SXM", "nvidia", "nvidia-tesla-a100",
             "H100, A100", "h100|a100", "NVIDIA A100-SXM4-80GB"},
            {"A10", "A1000", "A100 40GB", "A100 PCIe", "A 80", "H100", "tesla", "", ",", "-"}},
           {"Tesla V100-SXM2-16GB", {"V100", "NVIDIA V100", "tesla", "v100 16gb"}, {"P100"}},
           {"NVIDIA GeForce RTX 4090", {"4090", "rtx4090", "RTX 4090"}, {"409", "RTX 3090"}},
           {"NVIDIA RTX A4000", {"A4000", "rtx a4000"}, {"RTX 4000", "A40", "A400"}},
           {"NVIDIA L40S", {"L40S", "l40"}, {"L4"}},
           {"NVIDIA GH200 480GB", {"GH200"}, {"H200"}},
           {"AMD Instinct MI300X", {"MI300X", "mi300", "MI 300X", "amd"}, {"MI300A", "MI30"}},
           {"NVIDIA A100-SXM4-40GB MIG 1g.5gb", {"1g.5gb", "A100 MIG", "mig"}, {"A100", "2g.10gb"}},
           {"xilinx_u250_gen3x16_xdma_shell_4_1",
            {"u250", "U250", "Alveo U250", "AMD Alveo U250 XDMA", "u200,u250", "xilinx"},
            {"u25", "u50", "u250 qdma", "250"}},
           {"xilinx_u55c_gen3x16_xdma_base_3", {"u55c", "Alveo U55C"}, {"u55n", "u50"}},
           {"PAC Arria 10 Platform", {"arria10", "Intel Arria 10", "pac"}, {"Stratix 10"}},
           {"", {}, {"A100", "nvidia"}}}) {
    for (const auto& typed : matching)
      EXPECT_TRUE(core::matches_model(typed, model)) << typed << " in " << model;
    for (const auto& typed : others)
      EXPECT_FALSE(core::matches_model(typed, model)) << typed << " in " << model;
  }
}

class Choosing : public testing::Test {
 protected:
  Choosing() { request.set_kind("gpu"); }

  /// Links the devices as `label` says of each pair of their positions.
  void link(int count, const std::function<std::string(int, int)>& label) {
    node = machine(count);
    auto& topology = *node.add_topologies();
    for (int one = 0; one < count; ++one) {
      topology.add_devices(node.devices(one).id());
      for (int other = 0; other < one; ++other) topology.add_links(label(one, other));
    }
  }

  /// Nothing if the request does not fit.
  Ids pick(std::int64_t count, const Ids& busy = {}) {
    core::Capacity capacity;
    capacity.set_status(node);
    capacity.add_container(assignment("1.0.0.1", busy));
    pb::Resources resources;
    request.set_amount(count * kWhole);
    *resources.add_devices() = request;
    Ids ids;
    for (const auto& share : capacity.pick(resources).value_or(std::vector<pb::DeviceShare>()))
      ids.push_back(share.id());
    return ids;
  }

  void load(int card, const std::string& sha256, const std::string& name) {
    for (const auto& [key, value] :
         {std::pair(core::kBitstreamAttribute, sha256), {core::kBitstreamNameAttribute, name}}) {
      auto& attribute = *node.mutable_devices(card)->add_attributes();
      attribute.set_key(std::string(key));
      attribute.set_value(value);
    }
  }

  pb::NodeStatus node = machine(4);
  pb::DeviceRequest request;
};

TEST_F(Choosing, ByModelAndLeastMemory) {
  for (const int card : {1, 2}) {
    node.mutable_devices(card)->set_model("NVIDIA A100");
    node.mutable_devices(card)->set_memory_mib(40'960 * card);
  }
  request.set_model("a100");
  EXPECT_THAT(pick(2), ElementsAre("gpu1", "gpu2"));
  EXPECT_THAT(pick(3), IsEmpty());

  request.clear_model();
  request.set_memory_bytes(40'960 * kMiB);
  EXPECT_THAT(pick(2), ElementsAre("gpu1", "gpu2"));
  EXPECT_THAT(pick(3), IsEmpty()) << "a card of unknown size is not large enough";
  request.set_memory_bytes(request.memory_bytes() + 1);
  EXPECT_THAT(pick(1), ElementsAre("gpu2"));
}

TEST_F(Choosing, AnInstanceThatWorksOnlyAloneIsNeverOneOfSeveral) {
  node.mutable_devices(0)->set_single_only(true);
  EXPECT_THAT(pick(1), ElementsAre("gpu0"));
  EXPECT_THAT(pick(2), ElementsAre("gpu1", "gpu2"));
}

TEST(Links, AreRankedInTheVendorsOrder) {
  const Ids order{"SAME", "NV18", "NV12", "NV9", "NV2", "NV1", "PIX", "PXB", "PHB", "NODE", "SYS"};
  for (std::size_t i = 1; i < order.size(); ++i)
    EXPECT_LT(core::link_cost(order[i - 1]), core::link_cost(order[i])) << order[i];
  EXPECT_LT(core::link_cost("XGMI"), core::link_cost("PIX"));
  EXPECT_EQ(core::link_cost("SOC"), core::link_cost("SYS"));
}

TEST_F(Choosing, PackStaysOnOneSocketAndSpreadCrosses) {
  link(4, [](int one, int other) { return one / 2 == other / 2 ? "PHB" : "SOC"; });
  EXPECT_THAT(pick(2), ElementsAre("gpu0", "gpu1"));
  EXPECT_THAT(pick(2, {"gpu0"}), ElementsAre("gpu2", "gpu3"));
  EXPECT_THAT(pick(2, {"gpu0", "gpu3"}), ElementsAre("gpu1", "gpu2"));
  EXPECT_THAT(pick(3), SizeIs(3));
  request.set_spread(true);
  EXPECT_THAT(pick(2), ElementsAre("gpu0", "gpu2"));
  EXPECT_THAT(pick(4), SizeIs(4));
}

TEST_F(Choosing, ASharedSwitchBeatsTheLinkBetweenSockets) {
  link(4, [](int one, int other) { return one == 3 && other == 1 ? "PIX" : "SYS"; });
  EXPECT_THAT(pick(2), ElementsAre("gpu1", "gpu3"));
}

TEST_F(Choosing, NumaNodesDecideWhereNoPluginKnowsTheLinks) {
  EXPECT_EQ(core::link_between(node, node.devices(0), node.devices(1)), "");
  for (int card = 0; card < 4; ++card) node.mutable_devices(card)->set_numa_node(card % 2);
  EXPECT_EQ(core::link_between(node, node.devices(0), node.devices(1)), "SYS");
  EXPECT_THAT(pick(2), ElementsAre("gpu0", "gpu2"));
}

TEST_F(Choosing, ALargeMachineIsPackedWithoutTryingEverySet) {
  link(64, [](int one, int other) { return one % 8 == other % 8 ? "XGMI" : "SYS"; });
  EXPECT_THAT(pick(8, {"gpu0"}),
              ElementsAre("gpu1", "gpu9", "gpu17", "gpu25", "gpu33", "gpu41", "gpu49", "gpu57"));
  request.set_spread(true);
  std::set<int> islands;
  for (const auto& id : pick(8)) islands.insert(std::stoi(id.substr(3)) % 8);
  EXPECT_THAT(islands, SizeIs(8));
}

TEST_F(Choosing, ACardThatHoldsTheImageComesFirstAndOneThatHoldsAnotherLast) {
  for (const int card : {0, 1, 2}) node.mutable_devices(card)->set_programmable(true);
  load(0, "other", "fft");
  load(2, "wanted", "matrix");
  EXPECT_THAT(pick(2), ElementsAre("gpu1", "gpu3")) << "a job with no image spares loaded cards";

  request.set_bitstream("matrix");
  EXPECT_THAT(pick(1), ElementsAre("gpu2"));
  EXPECT_THAT(pick(2), ElementsAre("gpu2", "gpu1"));
  EXPECT_THAT(pick(4), IsEmpty());

  request.set_bitstream_sha256("other");
  EXPECT_THAT(pick(1), ElementsAre("gpu0")) << "the content counts, not the name";
}

TEST(ImageLibrary, AnIdIsAWholeNameWithOrWithoutItsSuffix) {
  const Ids names{"Matrix.aocx", "matrix.xclbin", "matrix_v2.aocx", "fft.1.2.aocx", "notes.txt"};
  const auto found = [&](const char* id, const char* plugin) {
    return must(core::find_bitstream(id, core::bitstream_suffix(plugin), names));
  };
  EXPECT_EQ(found("matrix", "intel-fpga"), "Matrix.aocx");
  EXPECT_EQ(found("MATRIX.AOCX", "intel-fpga"), "Matrix.aocx");
  EXPECT_EQ(found("matrix", "xrt"), "matrix.xclbin");
  EXPECT_EQ(found("fft.1.2", "intel-fpga"), "fft.1.2.aocx");
  EXPECT_EQ(found("matrix_v2", "static"), "matrix_v2.aocx");
  for (const char* id : {"mat", "v2", "fft", "notes", ".."}) EXPECT_EQ(found(id, "intel-fpga"), "");
  EXPECT_THAT(error_of(core::find_bitstream("matrix", "", names)),
              HasSubstr("could mean Matrix.aocx or matrix.xclbin"));
}

}  // namespace
}  // namespace berth::test
