// Shares as limits on a GPU's memory, and letting go of drained cards. The daemons and the jobs are
// real; NVML is a stand-in, and the cards' files have no driver.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <set>
#include <sstream>

#include "tests/cluster/cluster.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;

constexpr auto kCard = &NvidiaMachine::card;
constexpr auto kInstance = &NvidiaMachine::instance;

/// No process can have this id.
constexpr pid_t kUnknownPid = 4'194'305;

class StandInCards : public ::testing::Test {
 protected:
  void SetUp() override {
    BERTH_NEEDS_ROOT();
    std::filesystem::create_directories(cluster_.file("dev/nvidia-caps"));
    make_node("nvidiactl", 124, 255);
    make_node("nvidia0", 124, 0);
    make_node("nvidia1", 124, 1);
    for (const unsigned number : {10, 11, 20, 21, 22})
      make_node(fmt::format("nvidia-caps/nvidia-cap{}", number), 125, number);
  }

  void make_node(const std::string& name, unsigned major_number, unsigned minor_number) const {
    ASSERT_EQ(::mknod(cluster_.file("dev/" + name).c_str(), S_IFCHR | 0666,
                      makedev(major_number, minor_number)),
              0);
  }

  /// Only an event or an order prompts a discovery.
  void start() const {
    cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
    cluster_.configure("node-1", "lock_dir", ".");
    cluster_.configure("node-1", "plugins",
                       "\n  nvidia: {library: nvml.so, tool: nvidia-smi, device_dir: dev, "
                       "proc_dir: proc, sys_dir: sys, interval: 1h}");
  }

  [[nodiscard]] pid_t plugin() const {
    pid_t found = 0;
    eventually("the plugin runs", [&] {
      for (const auto& entry : native::list_folder("/proc", true)) {
        const std::string command = read("/proc/" + entry + "/cmdline");
        if (command.starts_with(cluster_.file("bin/berth-node") + '\0' + "plugin"))
          found = std::stoi(entry);
      }
      return found != 0;
    });
    return found;
  }

  Cluster cluster_;
  NvidiaMachine machine_{cluster_.file("")};
};

class GpuShares : public StandInCards {
 protected:
  /// A job with half of the card, and its two processes.
  struct Half {
    std::string job;
    pid_t shell = 0;
    pid_t child = 0;
  };

  /// The node has one card of 40G.
  void set_card(const std::string& words) const {
    machine_.set({kCard(0, 0, "mib=40960,0 " + words)});
  }

  void start_with(const std::string& words = "") const {
    machine_.put("sys/fs/cgroup/cgroup.controllers", "");
    set_card(words);
    start();
  }

  /// It runs until `Cluster::release`.
  [[nodiscard]] Half run_half() const {
    Half half{
        cluster_.submit({"--gpu", "0.5", "--", "sh", "-c",
                         "id=$BERTH_JOB_ID; mkfifo gate-$id; (read code < gate-$id; exit $code) & "
                         "echo $$ $! > draft-$id; mv draft-$id pids-$id; wait $!"})};
    cluster_.await(half.job, "running");
    eventually("it has both processes", [&] { return exists(cluster_.file("pids-" + half.job)); });
    std::istringstream(read(cluster_.file("pids-" + half.job))) >> half.shell >> half.child;
    return half;
  }

  /// The warning comes with the third doubtful measurement in a row.
  void await_doubt() const {
    eventually("the node warns",
               [&] { return contains(cluster_.must({"nodes"}), "may exceed its share"); });
  }

  void expect_stopped(const Half& half, const std::string& figures) const {
    const Json task = cluster_.await(half.job, "failed");
    EXPECT_THAT(task["reason"].dump(), HasSubstr("out of GPU memory: " + figures));
    EXPECT_EQ(cluster_.show(half.job)["exit_code"], 137);
  }

  void expect_success(const Half& half) const {
    cluster_.release(half.job, 0);
    cluster_.await(half.job, "succeeded");
  }

  [[nodiscard]] Json way_in_force() const { return cluster_.device("GPU-0")["memory_limit"]; }
};

TEST_F(GpuShares, TwoProcessesThatExceedTheShareOnlyTogetherAreStoppedAndTheNeighbourIsNot) {
  start_with();  // This driver has no limits.
  EXPECT_EQ(way_in_force(), "watched");
  const Half greedy = run_half();
  const Half modest = run_half();
  set_card(
      fmt::format("computing={}:16384,{}:15360,{}:9000", greedy.shell, greedy.child, modest.child));
  expect_stopped(greedy, "31G of its 20G");
  expect_success(modest);
}

TEST_F(GpuShares, TheWatchNeedsNoCgroup) {
  start_with();
  cluster_.configure("node-1", "isolation", "off");
  const Half greedy = run_half();
  const Half modest = run_half();
  set_card(fmt::format("computing={}:31744,{}:9000", greedy.child, modest.child));
  expect_stopped(greedy, "31G of its 20G");
  expect_success(modest);
}

TEST_F(GpuShares, ASpikeAnUnknownProcessAndAMissingFigureStopNobody) {
  start_with();
  const Half half = run_half();
  set_card(
      fmt::format("spike={}:40000 computing={}:40000,{}", half.shell, kUnknownPid, half.child));
  await_doubt();
  expect_success(half);
}

TEST_F(GpuShares, AHangingLibraryStopsNobodyUntilItAnswersAgain) {
  start_with();
  const Half half = run_half();
  const std::string breach = fmt::format("computing={}:31744", half.child);
  set_card(breach + " hang=computing");
  await_doubt();
  EXPECT_EQ(cluster_.show(half.job)["state"], "running");
  set_card(breach);
  expect_stopped(half, "31G of its 20G");
}

TEST_F(GpuShares, TheFiguresSurviveTheNodesDeathAtTheStop) {
  start_with();
  const Half half = run_half();
  cluster_.kill("node-1");
  Background doomed({"env", "BERTH_CRASH_AT=stop-stored", cluster_.file("bin/berth-node"),
                     "--config", cluster_.file("node-1.yaml")});
  set_card(fmt::format("computing={}:31744", half.child));
  EXPECT_EQ(doomed.wait(), 128 + SIGKILL);
  EXPECT_TRUE(is_alive(half.child));
  set_card("");
  cluster_.up();
  expect_stopped(half, "31G of its 20G");
}

TEST_F(GpuShares, ABreachIsFoundAfterThePluginsDeath) {
  start_with();
  const Half half = run_half();
  const pid_t doomed = plugin();
  ::kill(doomed, SIGSTOP);
  set_card(fmt::format("computing={}:31744", half.child));
  kill_and_wait(doomed);
  expect_stopped(half, "31G of its 20G");
}

TEST_F(GpuShares, WarnLeavesANote) {
  start_with();
  cluster_.configure("node-1", "gpu_memory_limits", "warn");
  EXPECT_EQ(way_in_force(), "warned");
  const Half half = run_half();
  set_card(fmt::format("computing={}:31744", half.child));
  eventually("the job has a note", [&] {
    return contains(cluster_.must({"show", half.job}), "31G of its 20G");
  });
  expect_success(half);
}

TEST_F(GpuShares, TheDriverGetsTheLimitOfTheJobsOwnCgroupAndARefusalLeadsToTheWatch) {
  start_with("limits=0");
  if (cluster_.json({"nodes"})[0]["isolation"] != "cgroup-v2") GTEST_SKIP() << "needs cgroup v2";
  EXPECT_EQ(way_in_force(), "driver");
  const Half limited = run_half();
  const std::string cgroup = cluster_.await(limited.job, "running")["cgroup"];
  EXPECT_THAT(native::cgroup_processes(cgroup), IsSupersetOf({limited.shell, limited.child}));
  eventually("the driver has a limit", [&] { return !machine_.limits().empty(); });
  EXPECT_THAT(machine_.limits(), ElementsAre(fmt::format("GPU-0 {} 0 {}", cgroup, 20LL << 30)));

  set_card("limits=3");
  const Half watched = run_half();
  EXPECT_EQ(way_in_force(), "watched");
  set_card(fmt::format("limits=3 computing={}:31744", watched.child));
  expect_stopped(watched, "31G of its 20G");
  expect_success(limited);
}

class DrainedCards : public StandInCards {
 protected:
  /// The cards' files that the plugin has open.
  [[nodiscard]] Words open_cards() const {
    const std::string folder = fmt::format("/proc/{}/fd", plugin());
    std::set<std::string> names;
    for (const auto& fd : native::list_folder(folder)) {
      const std::string path = native::read_link(native::join(folder, fd));
      if (path.starts_with(cluster_.file("dev/"))) names.insert(path.substr(path.rfind('/') + 1));
    }
    return {names.begin(), names.end()};
  }

  [[nodiscard]] Words offered() const {
    Words ids;
    for (const auto& device : cluster_.json({"devices"})) ids.push_back(device["id"]);
    return ids;
  }

  /// The cards' files that a job can open.
  [[nodiscard]] std::string opened_with(const Words& flags) const {
    return cluster_.must(Words{"run"} + flags +
                         Words{"--", cluster_.probe(), "open", "dev/nvidia0", "dev/nvidia1"});
  }
};

TEST_F(DrainedCards, ACardIsClosedAfterItsJobAndStaysSoThroughRestartsUntilItIsResumed) {
  machine_.set({kCard(0, 0, ""), kCard(1, 1, "")});
  start();
  const std::string job = cluster_.submit_held({"--gpu", "2"});
  cluster_.await(job, "running");
  Background draining(cluster_.cli() + Words{"drain", "node-1", "--device", "GPU-1", "--wait"});
  eventually("it waits", [&] { return contains(draining.out(), "still runs"); });
  EXPECT_THAT(open_cards(), ElementsAre("nvidia0", "nvidia1"));
  cluster_.release(job, 0);
  EXPECT_EQ(draining.wait(), 0);
  EXPECT_THAT(draining.out(), HasSubstr("it can be reset"));
  EXPECT_THAT(open_cards(), ElementsAre("nvidia0"));

  // While the scheduler is away, only the node's own store knows of the drain.
  const pid_t former = plugin();
  cluster_.kill("scheduler");
  cluster_.kill("node-1");
  eventually("its plugin has ended", [&] { return !is_alive(former); });
  {
    Background node({cluster_.file("bin/berth-node"), "--config", cluster_.file("node-1.yaml")});
    Words open;
    eventually("the new plugin has looked", [&] { return !(open = open_cards()).empty(); });
    EXPECT_THAT(open, ElementsAre("nvidia0"));
  }
  cluster_.up();
  EXPECT_EQ(opened_with({"--gpu", "1"}), "nvidia0\n");
  EXPECT_THAT(open_cards(), ElementsAre("nvidia0"));

  cluster_.must({"resume", "node-1", "--device", "GPU-1"});
  EXPECT_EQ(opened_with({"--gpu", "2"}), "nvidia0\nnvidia1\n");
}

TEST_F(DrainedCards, WaitingFailsIfThePluginDoesNotLetGo) {
  machine_.set({kCard(0, 0, "")});
  start();
  const Paused paused(plugin());
  expect_refusal(
      cluster_.berth({"drain", "node-1", "--device", "GPU-0", "--wait", "--patience", "1ms"}), 1,
      "its node has not let go of it");
}

TEST_F(DrainedCards, ACardIsRepartitionedWhileTheNodeRuns) {
  machine_.list_capabilities(0);
  machine_.set({kCard(0, 0, "mig=1"), kInstance(0, 2, 0), kInstance(1, 2, 1)});
  start();
  const pid_t node = cluster_.pid_of("node-1");
  EXPECT_THAT(cluster_.must({"drain", "node-1", "--device", "MIG-2-0", "--wait"}),
              HasSubstr("drain GPU-0"));
  cluster_.must({"resume", "node-1", "--device", "MIG-2-0"});
  cluster_.must({"drain", "node-1", "--device", "GPU-0", "--wait"});
  EXPECT_THAT(open_cards(), IsEmpty());

  machine_.set({kCard(0, 0, "mig=1"), kInstance(0, 1, 0)});
  cluster_.must({"resume", "node-1", "--device", "GPU-0"});
  eventually("only the new instance is offered", [&] { return offered() == Words{"MIG-1-0"}; });
  EXPECT_EQ(opened_with({"--gpu", "1"}), "nvidia0\n");
  EXPECT_THAT(cluster_.must({"nodes"}), Not(HasSubstr("MIG-2")));
  EXPECT_EQ(cluster_.pid_of("node-1"), node);
}

}  // namespace
}  // namespace berth::test
