// A gang's tasks on one node, under real daemons and the real kernel, with stand-in device files.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "tests/cluster/inspecting.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Another job has four of the eight GPUs, and a gang of two tasks has the rest.
class GangPeers : public OnEachBackend {
 protected:
  void SetUp() override {
    OnEachBackend::SetUp();
    if (IsSkipped()) return;
    other_ = cluster_.await(cluster_.submit_held({"--gpu", "4"}), "running");
    gang_ = cluster_.submit(
        {"--gang", "--array", "0-1", "--gpu", "2", "--", "sh", "-c",
         "gate=gate-task$BERTH_TASK_INDEX; mkfifo $gate; read code < $gate; exit $code"});
    eventually("both tasks run", [&] {
      tasks_ = cluster_.show(gang_)["tasks"];
      return std::ranges::count(tasks_, "running",
                                [](const Json& task) { return task["state"]; }) == 2;
    });
    devices_ = ids_of(tasks_[0]) + ids_of(tasks_[1]);
    std::ranges::sort(devices_);
  }

  static Words ids_of(const Json& task) {
    Words ids;
    for (const auto& device : task["devices"]) ids.push_back(device["id"]);
    std::ranges::sort(ids);
    return ids;
  }

  void end_first_task() {
    cluster_.release("task0", 0);
    eventually("its end is known",
               [&] { return cluster_.show(gang_)["tasks"][0]["exit_code"] == 0; });
  }

  /// The second task is all that is left of the gang.
  void expect_devices_to_stay_until_its_end() {
    const std::string next = cluster_.submit({"--gpu", "1", "--", "true"});
    EXPECT_EQ(cluster_.openable_in(tasks_[1]["cgroup"]), devices_);
    for (const auto& id : devices_) EXPECT_EQ(cluster_.device(id)["free"], 0) << id;
    EXPECT_EQ(cluster_.json({"nodes"})[0]["containers"], 2);
    EXPECT_THAT(cluster_.show(next)["tasks"][0]["attempts"], IsEmpty());
    cluster_.release("task1", 0);
    EXPECT_EQ(cluster_.berth({"wait", gang_}).exit_code, 0);
    EXPECT_EQ(cluster_.berth({"wait", next}).exit_code, 0);
  }

  Json other_;
  std::string gang_;
  Json tasks_;
  Words devices_;
};

BERTH_ON_EACH_BACKEND(GangPeers);

TEST_P(GangPeers, EachOpensTheGangsDevicesAndNoOtherJobs) {
  for (const auto& task : tasks_) EXPECT_EQ(cluster_.openable_in(task["cgroup"]), devices_);
  EXPECT_EQ(cluster_.openable_in(other_["cgroup"]), ids_of(other_));
  end_first_task();
  expect_devices_to_stay_until_its_end();
}

TEST_P(GangPeers, TheManifestIsEnoughAfterEveryDaemonAndTheNodesStoreAreGone) {
  end_first_task();
  cluster_.kill("scheduler");
  cluster_.kill("node-1");
  fs::remove_all(cluster_.file("node-1/store"));
  remove_device_rules(tasks_[1]["cgroup"]);
  cluster_.up();
  eventually("the rules are back",
             [&] { return cluster_.openable_in(tasks_[1]["cgroup"]) == devices_; });
  expect_devices_to_stay_until_its_end();
}

TEST_P(GangPeers, RecoverInspectShowsThemAndFindsTheRulesRight) {
  end_first_task();
  const Words folders{cluster_.file("scheduler"), "--compare", cluster_.file("node-1")};
  eventually("all is consistent", [&] { return findings(folders).empty(); });
  for (const char* daemon : {"scheduler", "node-1"}) {
    const Json owner = report({cluster_.file(daemon)})["containers"].back();
    Words peers = owner["peer_devices"];
    std::ranges::sort(peers);
    EXPECT_EQ(peers, ids_of(tasks_[0])) << daemon;
    EXPECT_THAT(inspect({cluster_.file(daemon)}).out, HasSubstr("(peers: gpu")) << daemon;
  }
}

/// A card's index is its place on the bus, and its minor number runs the other way.
TEST(GangNumbers, EachTaskCountsTheCardsThatItCanOpenInTheOrderOfTheBus) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  NvidiaMachine machine(cluster.file(""));
  fs::create_directories(cluster.file("dev"));
  Words cards;
  for (unsigned i = 0; i < 5; ++i) {
    cards.push_back(NvidiaMachine::card(i, 4 - i, i == 1 ? "name=Other" : "name=Wanted"));
    ASSERT_EQ(::mknod(cluster.file(fmt::format("dev/nvidia{}", i)).c_str(), S_IFCHR | 0666,
                      makedev(122, i)),
              0);
  }
  machine.set(cards);
  cluster.up({"--demo-gpus", "1", "--cpus", "4"});
  cluster.configure("node-1", "lock_dir", ".");
  cluster.configure("node-1", "plugins",
                    "\n  nvidia: {library: nvml.so, tool: nvidia-smi, device_dir: dev, proc_dir: "
                    "proc, sys_dir: sys}");
  const std::string gang = cluster.submit(
      {"--gang", "--array", "0-3", "--gpu", "1", "--gpu-model", "wanted", "--", "sh", "-c",
       "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER ${BERTH_DEVICE_PATHS##*/} "
       "$(bin/berth resources gpu) >> told"});
  cluster.must({"wait", gang});
  Words told = lines_of(read(cluster.file("told")));
  std::ranges::sort(told);
  const auto line = [](int number, int minor_number) {
    return fmt::format(R"({} PCI_BUS_ID nvidia{} {{"name":"gpu","addresses":["0"]}})", number,
                       minor_number);
  };
  EXPECT_THAT(told, ElementsAre(line(0, 4), line(1, 2), line(2, 1), line(3, 0)));
}

}  // namespace
}  // namespace berth::test
