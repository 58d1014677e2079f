#include "core/node/cpu_allotter.hpp"

#include <gmock/gmock.h>

#include <random>

#include "base/amounts.hpp"
#include "tests/core/checks.hpp"

namespace berth::core {
namespace {

using ::testing::ElementsAre;

/// Two NUMA nodes of four cores. The second thread of core N is CPU N + 8.
CpuTopology two_sockets() {
  CpuTopology topology;
  for (std::uint32_t core = 0; core < 8; ++core)
    topology.cores.push_back({{core, core + 8}, core < 4 ? 0 : 1});
  return topology;
}

class AllottedCpus : public ::testing::Test {
 protected:
  /// gpu0 and gpu1 name their CPUs, and gpu2 only its NUMA node. gpu3 is divided in two.
  void SetUp() override {
    pb::Discovery found;
    found.set_plugin("static");
    for (const char* id : {"gpu0", "gpu1", "gpu2", "gpu3", "mig0", "mig1"}) {
      auto& device = *found.add_devices();
      device.set_id(id);
      device.set_kind("gpu");
      device.set_healthy(true);
      if (device.id().starts_with("mig")) device.set_parent("gpu3");
    }
    found.mutable_devices(0)->set_cpu_affinity("0-3,8-11");
    found.mutable_devices(1)->set_cpu_affinity("4-7,12-15");
    found.mutable_devices(2)->set_numa_node(1);
    found.mutable_devices(3)->set_divided(true);
    inventory_.merge(found, {});
  }

  /// With a `cpu` of 0 it asks for none.
  CpuGrant start(std::int64_t cpu, const std::vector<std::string>& devices = {},
                 std::int64_t share = kWhole) {
    pb::Launch launch;
    launch.set_default_cpu(cpu == 0);
    auto& record = records_.emplace_back();
    auto& assignment = *record.mutable_assignment();
    assignment.mutable_container()->set_job(records_.size());
    assignment.set_cpu(cpu == 0 ? kWhole : cpu);
    for (const auto& id : devices) {
      auto& device = *assignment.add_devices();
      device.set_id(id);
      device.set_kind("gpu");
      device.set_share(share);
    }
    cpus_.choose(launch, inventory_, record);
    return cpus_.grant_for(launch, inventory_, record);
  }

  std::vector<std::string> plugins_{"static"};
  Inventory inventory_{{}, "boot", plugins_, {}};
  CpuAllotter cpus_{two_sockets(), 16 * kWhole};
  std::vector<pb::ContainerRecord> records_;
};

TEST_F(AllottedCpus, AWholeNumberGetsCoresNearItsDevices) {
  const CpuGrant grant = start(4 * kWhole, {"gpu1"});
  EXPECT_EQ(grant.cores, "4-5,12-13");
  EXPECT_EQ(grant.quota, 0);
  EXPECT_EQ(grant.threads, 4);
  EXPECT_EQ(start(2 * kWhole, {"gpu2"}).cores, "6,14");
  // The rest has to come from the other socket.
  EXPECT_EQ(start(4 * kWhole, {"gpu2"}).cores, "0,7-8,15");
}

TEST_F(AllottedCpus, DevicesOnTwoSocketsGetCoresOnBoth) {
  EXPECT_EQ(start(4 * kWhole, {"gpu0", "gpu1"}).cores, "0,4,8,12");
}

TEST_F(AllottedCpus, OddNumbersSplitAsFewCoresAsTheyCan) {
  EXPECT_EQ(start(3 * kWhole, {"gpu0"}).cores, "0-1,8");
  EXPECT_EQ(start(3 * kWhole, {"gpu0"}).cores, "2,9-10");
}

TEST_F(AllottedCpus, ATaskWithNoDeviceStaysOnTheRoomiestSocket) {
  start(2 * kWhole, {"gpu0"});
  EXPECT_EQ(start(4 * kWhole).cores, "4-5,12-13");
}

TEST_F(AllottedCpus, WhereCoresCannotBeItIsAQuota) {
  const auto expect_quota = [&](std::int64_t cpu, std::int64_t threads) {
    const CpuGrant grant = start(cpu);
    EXPECT_EQ(grant.cores, "");
    EXPECT_EQ(grant.quota, cpu);
    EXPECT_EQ(grant.threads, threads);
  };
  expect_quota(kWhole / 4, 1);
  expect_quota(kWhole * 5 / 2, 3);
  cpus_ = {two_sockets(), 17 * kWhole};
  expect_quota(2 * kWhole, 2);
  cpus_ = {{}, 16 * kWhole};
  expect_quota(2 * kWhole, 2);
}

TEST_F(AllottedCpus, WithNoRequestItHasNoLimitAndItsDevicesPartOfTheNode) {
  const CpuGrant grant = start(0, {"gpu0", "gpu1", "gpu2"});
  EXPECT_EQ(grant.cores, "");
  EXPECT_EQ(grant.quota, 0);
  EXPECT_EQ(grant.threads, 12);
  EXPECT_EQ(grant.weight, 1200);
  EXPECT_EQ(start(0, {"mig0"}).weight, 200);
  EXPECT_EQ(start(0, {"gpu0"}, kWhole / 8).weight, 50);
  EXPECT_EQ(start(0, {"gpu0"}, kWhole / 8).threads, 1);
  EXPECT_EQ(start(0).weight, 100);
  EXPECT_EQ(start(kWhole).weight, 600);
}

TEST_F(AllottedCpus, TheWeightsOfALargeNodeKeepTheirRatios) {
  cpus_ = {{}, 400 * kWhole};
  EXPECT_EQ(start(400 * kWhole).weight, 10'000);
  EXPECT_EQ(start(0, {"gpu0", "gpu1", "gpu2"}).weight, (3 * start(0, {"gpu0"}).weight) + 2);
  EXPECT_EQ(start(kMinCpu).weight, 1);
}

TEST_F(AllottedCpus, NoCoreIsGivenTwiceThroughRestarts) {
  std::mt19937_64 random = test::seeded(1);
  std::map<std::size_t, CpuSet> running;
  for (int step = 0; step < 2000; ++step) {
    if (step % 50 == 0) {
      cpus_ = {two_sockets(), 16 * kWhole};
      for (const auto& [index, cpus] : running) cpus_.restore(records_[index]);
    }
    CpuSet taken;
    for (const auto& [index, cpus] : running) taken.insert(cpus.begin(), cpus.end());
    const std::size_t wanted = 1 + (random() % 7);
    if (taken.size() + wanted > 16) {
      const auto ended = std::next(running.begin(), static_cast<int>(random() % running.size()));
      cpus_.release(id_of(records_[ended->first].assignment()));
      running.erase(ended);
      continue;
    }
    std::vector<std::string> devices{"gpu0", "gpu1", "gpu2", "mig0"};
    std::ranges::shuffle(devices, random);
    devices.resize(random() % 5);
    const auto cpus = parse_cpu_list(start(static_cast<int>(wanted) * kWhole, devices).cores);
    ASSERT_EQ(cpus.size(), wanted);
    for (const auto cpu : cpus) ASSERT_FALSE(taken.contains(cpu));
    running[records_.size() - 1] = cpus;
  }
}

TEST(CpuVariables, TheUsersThreadCountStays) {
  std::vector<std::string> environment{"BERTH_CPUS=9"};
  add_cpu_variables({.threads = 4}, environment);
  EXPECT_THAT(environment, ElementsAre("BERTH_CPUS=4", "OMP_NUM_THREADS=4"));
  environment = {"OMP_NUM_THREADS=2"};
  add_cpu_variables({.threads = 4}, environment);
  EXPECT_THAT(environment, ElementsAre("OMP_NUM_THREADS=2", "BERTH_CPUS=4"));
}

TEST(CpuList, IsReadAndWrittenAsTheKernelDoes) {
  EXPECT_EQ(parse_cpu_list("0-2,5,7-8\n"), (CpuSet{0, 1, 2, 5, 7, 8}));
  EXPECT_EQ(format_cpu_list({0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
  for (const char* text : {"", "N/A", "3-1", "0-99999999999", "1,,2", "-1"})
    EXPECT_EQ(parse_cpu_list(text), CpuSet()) << text;
}

}  // namespace
}  // namespace berth::core
