// The nvidia plugin under real daemons, with a stand-in NVML and device files that have no driver.

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "tests/cluster/cluster.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;

constexpr auto kCard = &NvidiaMachine::card;
constexpr auto kInstance = &NvidiaMachine::instance;

class NvidiaGpus : public ::testing::Test {
 protected:
  void SetUp() override {
    BERTH_NEEDS_ROOT();
    fs::create_directories(cluster_.file("dev/nvidia-caps"));
    make_node("nvidiactl", 122, 255);
    for (unsigned number = 0; number < 4; ++number)
      make_node(fmt::format("nvidia{}", number), 122, number);
    for (const unsigned number : {1, 10, 11, 20, 21, 22})
      make_node(fmt::format("nvidia-caps/nvidia-cap{}", number), 123, number);
  }

  void make_node(const std::string& name, unsigned major_number, unsigned minor_number) {
    files_.push_back(cluster_.file("dev/" + name));
    ASSERT_EQ(::mknod(files_.back().c_str(), S_IFCHR | 0666, makedev(major_number, minor_number)),
              0);
  }

  void start(const std::string& settings) {
    cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
    cluster_.configure("node-1", "lock_dir", ".");
    cluster_.configure("node-1", "plugins",
                       fmt::format("\n  nvidia: {{library: nvml.so, tool: nvidia-smi, device_dir: "
                                   "dev, proc_dir: proc, sys_dir: sys, {}}}",
                                   settings));
  }

  /// A job's CUDA_VISIBLE_DEVICES in brackets, and the files that it can open.
  std::string seen_with(const Words& flags) {
    const Words job{"--", "sh", "-c", R"(echo "[$CUDA_VISIBLE_DEVICES]" $("$0" open "$@"))",
                    cluster_.probe()};
    return lines_of(cluster_.must(Words{"run"} + flags + job + files_)).at(0);
  }

  void await_health(const std::string& id, bool healthy) {
    eventually(fmt::format("{} has the health {}", id, healthy),
               [&] { return cluster_.device(id)["healthy"] == healthy; });
  }

  Cluster cluster_;
  NvidiaMachine machine_{cluster_.file("")};
  Words files_;
};

TEST_F(NvidiaGpus, TheRuleTheVariableAndTheFiguresAreOfOneCardWhenIndexAndMinorDiffer) {
  Words cards;
  for (unsigned i = 0; i < 4; ++i)
    cards.push_back(kCard(i, (i + 2) % 4, fmt::format("busy={0}0 name=Model_M{0}", i)));
  machine_.set(cards);
  start("");
  for (unsigned i = 0; i < 4; ++i) {
    EXPECT_EQ(seen_with({"--gpu", "1", "--gpu-model", fmt::format("m{}", i)}),
              fmt::format("[0] nvidiactl nvidia{}", (i + 2) % 4));
    EXPECT_EQ(cluster_.device(fmt::format("GPU-{}", i))["utilization"], 10 * i);
  }
  EXPECT_EQ(seen_with({}), "[] nvidiactl");
}

TEST_F(NvidiaGpus, CardsOffTheAllowListAreNeitherOfferedNorOpen) {
  machine_.set({kCard(0, 2, ""), kCard(1, 3, ""), kCard(2, 0, ""), kCard(3, 1, "")});
  start("only: [GPU-0, '3:1']");
  EXPECT_EQ(cluster_.json({"devices"}).size(), 2U);
  EXPECT_EQ(seen_with({"--gpu", "2"}), "[0,1] nvidiactl nvidia1 nvidia2");
  for (const char* listing : {"nodes", "devices"}) {
    EXPECT_THAT(cluster_.must({listing}),
                HasSubstr("GPU-1 (Stand-in A100) is left out: plugins.nvidia.only does not name"));
  }
  EXPECT_EQ(cluster_.json({"nodes"})[0]["left_out"][0]["kind"], "gpu");
}

TEST_F(NvidiaGpus, PackTakesTheBestLinkAndSpreadTheWorst) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "levels=30 links=0000:13:00.0"),
                kCard(2, 2, "levels=10,50"), kCard(3, 3, "levels=40,40,40 links=0000:11:00.0")});
  start("");
  EXPECT_THAT(cluster_.must({"topology", "node-1"}), HasSubstr("NV1"));
  EXPECT_THAT(seen_with({"--gpu", "2"}), HasSubstr("nvidiactl nvidia1 nvidia3"));
  EXPECT_THAT(seen_with({"--gpu", "2", "--topology", "spread"}),
              HasSubstr("nvidiactl nvidia1 nvidia2"));
}

TEST_F(NvidiaGpus, AMigJobOpensItsCardAndOnlyItsOwnCapabilities) {
  machine_.list_capabilities(3);
  machine_.set({kCard(0, 3, "mig=1"), kInstance(0, 1, 0), kInstance(1, 2, 0), kInstance(2, 2, 1)});
  start("");
  EXPECT_EQ(cluster_.json({"devices"}).size(), 3U);
  EXPECT_EQ(seen_with({}), "[] nvidiactl");
  EXPECT_EQ(seen_with({"--gpu", "1", "--gpu-model", "1g.1gb"}),
            "[MIG-1-0] nvidiactl nvidia3 nvidia-cap10 nvidia-cap11");
  const Words larger{"--gpu", "1", "--gpu-model", "1g.2gb"};
  ASSERT_EQ(cluster_.await(cluster_.submit_held(larger), "running")["devices"][0]["id"], "MIG-2-0");
  EXPECT_EQ(seen_with(larger), "[MIG-2-1] nvidiactl nvidia3 nvidia-cap20 nvidia-cap22");

  machine_.raise_xid(0, 777, "gi=1 ci=0");
  await_health("MIG-1-0", false);
  EXPECT_EQ(cluster_.device("MIG-2-1")["healthy"], true);
}

TEST_F(NvidiaGpus, AnApplicationsErrorLeavesACardInServiceAndAFaultWithholdsOneUntilResumed) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  start("interval: 1h, fault_hold: 1h");  // Only the event can prompt a discovery.
  const pid_t node = cluster_.pid_of("node-1");
  const std::string owner = cluster_.submit_held({"--gpu", "2"});
  cluster_.await(owner, "running");
  machine_.raise_xid(0, 31);
  machine_.raise_xid(1, 48);
  await_health("GPU-1", false);
  EXPECT_THAT(cluster_.device("GPU-1")["reason"].dump(), HasSubstr("XID 48: double-bit ECC"));
  EXPECT_EQ(cluster_.device("GPU-0")["healthy"], true);
  cluster_.release(owner, 0);
  cluster_.await(owner, "succeeded");
  EXPECT_EQ(seen_with({"--gpu", "1"}), "[0] nvidiactl nvidia0");

  const std::string both = cluster_.submit({"--gpu", "2", "--", "true"});
  EXPECT_EQ(cluster_.show(both)["state"], "pending");
  cluster_.must({"resume", "node-1", "--device", "GPU-1"});
  cluster_.await(both, "succeeded");
  EXPECT_EQ(cluster_.pid_of("node-1"), node);

  machine_.raise_xid(1, 119);
  await_health("GPU-1", false);
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(seen_with({"--gpu", "1"}), "[0] nvidiactl nvidia0");
  EXPECT_THAT(cluster_.device("GPU-1")["reason"].dump(), HasSubstr("XID 119"));
}

TEST_F(NvidiaGpus, ACardReturnsByItselfOnceItsFaultHasCleared) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  start("interval: 100ms, fault_hold: 1s");
  const pid_t node = cluster_.pid_of("node-1");
  machine_.raise_xid(1, 74);
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "fail=15")});
  eventually("it has both reasons", [&] {
    const std::string reason = cluster_.device("GPU-1")["reason"].dump();
    return contains(reason, "XID 74") && contains(reason, "NVML error 15");
  });
  const std::string both = cluster_.submit({"--gpu", "2", "--", "true"});
  EXPECT_EQ(cluster_.show(both)["state"], "pending");
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  cluster_.await(both, "succeeded");
  EXPECT_EQ(cluster_.pid_of("node-1"), node);
}

TEST_F(NvidiaGpus, ACardThatNeedsAResetOutlastsTheWaitAndARestart) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  start("interval: 100ms, fault_hold: 0");
  machine_.raise_xid(1, 95);
  await_health("GPU-1", false);
  cluster_.kill("node-1");
  cluster_.up();
  for (const int busy : {1, 2}) {  // Each is seen by a discovery of its own.
    machine_.set({kCard(0, 0, ""), kCard(1, 1, fmt::format("busy={}", busy))});
    eventually("it is looked at", [&] { return cluster_.device("GPU-1")["utilization"] == busy; });
  }
  EXPECT_EQ(
      cluster_.device("GPU-1")["reason"],
      "XID 95: uncontained ECC error; reset the card; it returns with 'berth resume --device'");
  cluster_.must({"resume", "node-1", "--device", "GPU-1"});
  await_health("GPU-1", true);
}

TEST_F(NvidiaGpus, ACardThatHangsCostsOnlyItselfAndCanBeLetGo) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  start("interval: 100ms, timeout: 2s");
  await_health("GPU-1", true);
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "hang=all")});
  await_health("GPU-1", false);
  EXPECT_EQ(seen_with({"--gpu", "1"}), "[0] nvidiactl nvidia0");

  cluster_.must({"drain", "node-1", "--device", "GPU-1"});
  eventually("it is let go",
             [&] { return contains(cluster_.must({"devices"}), "has let go of it"); });
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  cluster_.must({"resume", "node-1", "--device", "GPU-1"});
  EXPECT_EQ(seen_with({"--gpu", "2"}), "[0,1] nvidiactl nvidia0 nvidia1");
}

TEST_F(NvidiaGpus, ACardThatAdmitsOneProcessIsGivenOnlyWhole) {
  machine_.set({kCard(0, 0, "compute-mode=3"), kCard(1, 1, "")});
  start("");
  EXPECT_THAT(cluster_.must({"devices"}), AllOf(HasSubstr("not shared"), HasSubstr("watched")));
  const std::string most = cluster_.submit_held({"--gpu", "0.75"});
  EXPECT_EQ(cluster_.await(most, "running")["devices"][0]["id"], "GPU-1");
  const std::string half = cluster_.submit({"--gpu", "0.5", "--", "true"});
  EXPECT_EQ(seen_with({"--gpu", "1"}), "[0] nvidiactl nvidia0");
  EXPECT_EQ(cluster_.show(half)["state"], "pending");
}

TEST_F(NvidiaGpus, ACardThatIsGoneAfterARestartIsNamedUntilItIsResumed) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  start("");
  await_health("GPU-1", true);
  for (int restart = 0; restart < 2; ++restart) {
    cluster_.kill("node-1");
    machine_.set({kCard(0, 0, "")});
    cluster_.up();
    eventually("it is named", [&] {
      return contains(cluster_.must({"devices"}), "GPU-1 (Stand-in A100) is left out: it is no");
    });
  }
  cluster_.must({"resume", "node-1", "--device", "GPU-1"});
  eventually("it is forgotten", [&] { return !contains(cluster_.must({"nodes"}), "GPU-1"); });
}

TEST_F(NvidiaGpus, TheOperatorsCommandsRunAroundAJob) {
  machine_.set({kCard(0, 0, "")});
  for (const char* name : {"before", "after"})
    machine_.put(name, fmt::format("#!/bin/sh\necho {} \"$1\" >>{}\n", name, cluster_.file("log")));
  start("prepare: before, release: after");
  cluster_.must({"run", "--gpu", "1", "--", "true"});
  eventually("both have run",
             [&] { return read(cluster_.file("log")) == "before GPU-0\nafter GPU-0\n"; });
}

TEST_F(NvidiaGpus, ALibraryThatCrashesGivesWayToTheTool) {
  machine_.set({kCard(0, 1, "")}, "crash=1");
  machine_.put("nvidia-smi", R"(#!/bin/sh
echo '<nvidia_smi_log><gpu id="00000000:10:00.0">'
echo '<uuid>GPU-0</uuid><minor_number>1</minor_number></gpu></nvidia_smi_log>')");
  start("");
  eventually("the node says so",
             [&] { return contains(cluster_.must({"nodes"}), "it crashed or hung"); });
  EXPECT_EQ(seen_with({"--gpu", "1"}), "[0] nvidiactl nvidia1");
}

}  // namespace
}  // namespace berth::test
