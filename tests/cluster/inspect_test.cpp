// recover-inspect, on the folders of real clusters and on damaged ones.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "state/store.hpp"
#include "tests/checkout.hpp"
#include "tests/cluster/inspecting.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

class InspectNode : public OnEachBackend {
 protected:
  Json start_job() { return cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running"); }

  std::string node_ = cluster_.file("node-1");
};

BERTH_ON_EACH_BACKEND(InspectNode);

TEST_P(InspectNode, ShowsTheOwnersWithTheDaemonAliveOrDeadAndChangesNothing) {
  const Json task = start_job();
  EXPECT_EQ(report({node_})["daemon_pid"], cluster_.pid_of("node-1"));
  cluster_.kill("node-1");
  const std::string before = fingerprint(node_);
  const Json json = report({node_});
  EXPECT_EQ(fingerprint(node_), before);

  EXPECT_THAT(json["findings"], IsEmpty());
  EXPECT_EQ(json["kernel_compared"], true);
  ASSERT_THAT(json["containers"], SizeIs(1));
  const Json& owner = json["containers"][0];
  EXPECT_EQ(Json::array({owner["container"], owner["user"], owner["devices"], owner["store"],
                         owner["folder"], owner["kernel"]}),
            Json::array({"1.0.0.1", "root", task["devices"], "assigned",
                         "pid " + task["pid"].dump(), "running"}));
  EXPECT_THAT(inspect({node_}).out, ::testing::EndsWith("Consistent.\n"));
}

TEST_P(InspectNode, NamesWhatTheNextStartThenMends) {
  const std::array tasks{start_job(), start_job(), start_job()};
  cluster_.kill("node-1");
  remove_device_rules(tasks[0]["cgroup"]);
  const pid_t finishing_shim = parent_of(tasks[1]["pid"]);
  cluster_.release("2", 42);
  eventually("its shim has gone", [&] { return !is_alive(finishing_shim); });
  kill_and_wait(parent_of(tasks[2]["pid"]));

  EXPECT_THAT(findings({node_}), UnorderedElementsAre("rules-altered 1.0.0.1", "dead-owner 2.0.0.1",
                                                      "shim-dead 3.0.0.1"));
  EXPECT_THAT(cluster_.openable_in(tasks[0]["cgroup"]), SizeIs(8));
  EXPECT_THAT(inspect({node_}).out, HasSubstr("exit 42"));
  cluster_.up();
  eventually("all is consistent", [&] { return inspect({node_}).exit_code == 0; });
}

TEST_P(InspectNode, NamesDevicesThatHaveGoneOrChangedTheirNumber) {
  cluster_.kill("node-1");
  fs::remove(cluster_.file("devices/gpu1"));
  fs::remove(cluster_.file("devices/gpu2"));
  ASSERT_EQ(::mknod(cluster_.file("devices/gpu2").c_str(), S_IFCHR | 0666, makedev(120, 77)), 0);
  EXPECT_THAT(findings({node_}), ElementsAre("device-gone gpu1", "device-renumbered gpu2"));
  EXPECT_THAT(inspect({node_}).out, HasSubstr("was 120:2 and is now 120:77"));
}

TEST_P(InspectNode, NamesAnOutsideProcessThatHoldsADevice) {
  // A pseudo-terminal stands in for the card, since it really opens.
  const Fd master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_EQ(::unlockpt(master.get()), 0);
  const std::string path = ::ptsname(master.get());
  cluster_.configure(
      "node-1", "plugins",
      fmt::format("\n  static:\n    devices: [{{id: card, paths: {}, stand_in: true}}]", path));
  const std::string job =
      cluster_.submit({"--gpu", "1", "--", "sh", "-c",
                       R"(sh -c 'exec 3<"$0"; echo open; sleep 600' "$0"; :)", path});
  eventually("the owner has it open", [&] { return cluster_.must({"logs", job}) == "open\n"; });
  EXPECT_THAT(findings({node_}), IsEmpty());

  const auto outsider = native::open_file(path, O_RDWR | O_NOCTTY);
  EXPECT_THAT(findings({node_}), ElementsAre("outside-holder card"));
  EXPECT_THAT(inspect({node_}).out, HasSubstr(fmt::format("process {} ", ::getpid())));
}

TEST_P(InspectNode, NamesADeviceOwnedTwiceAndAReboot) {
  start_job();
  start_job();
  cluster_.kill("node-1");
  const auto give_second_job = [&](const char* device) {
    edit_records(node_, [&](pb::Record& record) {
      if (record.container().assignment().container().job() != 2) return;
      record.mutable_container()->mutable_assignment()->mutable_devices(0)->set_id(device);
    });
  };
  give_second_job("gpu0");
  EXPECT_THAT(findings({node_}), Contains("owned-twice store"));
  give_second_job("gpu1");
  edit_records(node_, [](pb::Record& record) {
    if (record.has_inventory()) record.mutable_inventory()->set_boot_id("earlier");
  });
  EXPECT_THAT(findings({node_}), ElementsAre("reboot node"));
}

TEST_P(InspectNode, OnACopySaysThatTheKernelWasNotCompared) {
  start_job();
  cluster_.kill("node-1");
  ASSERT_EQ(run({"cp", "-a", node_, cluster_.file("copy")}).exit_code, 0);
  const Json json = report({cluster_.file("copy")});
  EXPECT_EQ(json["kernel_compared"], false);
  EXPECT_THAT(json["notes"][0], HasSubstr("The kernel was not compared"));
  EXPECT_THAT(json["findings"], IsEmpty());
  EXPECT_EQ(json["containers"][0]["devices"][0]["id"], "gpu0");
}

TEST(Inspect, ABusyClusterIsUndisturbed) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "4"});
  const std::string job = cluster.submit({"--gpu", "1", "--array", "1-600", "--", "true"});
  for (int look = 0; look < 3; ++look) EXPECT_LE(inspect({cluster.file("node-1")}).exit_code, 1);
  EXPECT_EQ(cluster.berth({"wait", job}).exit_code, 0);
  eventually("all is consistent", [&] {
    return inspect({cluster.file("scheduler"), "--compare", cluster.file("node-1")}).exit_code == 0;
  });
}

TEST(Inspect, ComparesTheStoresAndShowsHistories) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "2"});
  cluster.must({"run", "--gpu", "1", "-e", "WORD=plain", "--", "true"});
  cluster.await(cluster.submit_held({"--gpu", "2"}), "running");
  const std::string scheduler = cluster.file("scheduler");
  const Words both{scheduler, "--compare", cluster.file("node-1")};
  EXPECT_THAT(findings(both), IsEmpty());
  EXPECT_THAT(report({scheduler})["containers"], SizeIs(1));

  const Json history = report({scheduler, "--device", "gpu0"})["containers"];
  ASSERT_THAT(history, SizeIs(2));
  EXPECT_EQ(Json::array({history[0]["job"], history[0]["until"].is_null(), history[1]["job"],
                         history[1]["until"].is_null()}),
            Json::array({1, false, 2, true}));
  EXPECT_THAT(report({scheduler, "--job", "1"})["containers"], SizeIs(1));
  EXPECT_THAT(Json::parse(inspect({scheduler, "--dump"}).out).dump(), HasSubstr("WORD=plain"));

  cluster.kill("scheduler");
  cluster.release("2", 3);
  eventually("the node has the result",
             [&] { return findings(both) == Words{"unreported-result 2.0.0.1"}; });
}

TEST(Inspect, WhatIsNoStateFolderIsRefused) {
  const Cluster cluster;
  for (const Words& arguments :
       {Words{cluster.file("")}, Words{cluster.file("none")}, Words{}, Words{"--bad"}}) {
    const Ran ran = inspect(arguments);
    EXPECT_EQ(ran.exit_code, 2);
    EXPECT_EQ(ran.out, "");
    EXPECT_NE(ran.err, "");
  }
}

// ---- Damaged stores ----

void damage(const std::string& store, const std::string& how) {
  const std::string log = newest_log(store);
  std::string bytes = read(log);
  if (how == "truncated") bytes.resize(bytes.size() / 2);
  if (how == "emptied") bytes.clear();
  if (how == "flipped") bytes[bytes.size() / 2] = static_cast<char>(~bytes[bytes.size() / 2]);
  write(log, bytes);
  if (how == "headless") fs::remove(store + "/CURRENT");
}

class DamagedStore : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    cluster_.up({"--demo-gpus", "2"});
    cluster_.berth({"wait", cluster_.submit({"--array", "1-20", "--", "true"})});
    job_ = cluster_.submit_held({"--gpu", "1"});
    pid_ = cluster_.await(job_, "running")["pid"];
  }

  /// Kills the daemon, damages its store, and checks what recover-inspect says of that.
  void strike(const std::string& daemon) {
    const std::string folder = cluster_.file(daemon);
    cluster_.kill(daemon);
    fs::copy(folder + "/store", cluster_.file("intact"));
    damage(folder + "/store", GetParam());
    damaged_ = fingerprint(folder + "/store");
    EXPECT_THAT(findings({folder}), Contains("store-damaged store"));
    if (GetParam() != "emptied") {
      EXPECT_THAT(inspect({folder, "--dump"}).out, HasSubstr("node-1"));
    }
    EXPECT_EQ(fingerprint(folder + "/store"), damaged_);
  }

  Cluster cluster_;
  std::string job_;
  pid_t pid_ = 0;
  std::string damaged_;
};

INSTANTIATE_TEST_SUITE_P(Log, DamagedStore,
                         ::testing::Values("truncated", "emptied", "flipped", "headless"),
                         [](const auto& tested) { return tested.param; });

TEST_P(DamagedStore, ANodeKeepsItAndGoesOn) {
  strike("node-1");
  if (GetParam() == "truncated") {
    EXPECT_THAT(findings({cluster_.file("node-1")}), Contains("unstored 2.0.0.1"));
  }
  cluster_.up();
  EXPECT_THAT(cluster_.must({"nodes"}), HasSubstr("the store was damaged"));
  EXPECT_TRUE(exists(cluster_.file("node-1/store.damaged-1")));
  EXPECT_EQ(cluster_.device("gpu0")["free"], 0);
  cluster_.release(job_, 5);
  EXPECT_EQ(cluster_.berth({"wait", job_}).exit_code, 5);
}

TEST_P(DamagedStore, TheSchedulerRefusesItUntouchedAndJobsGoOn) {
  strike("scheduler");
  EXPECT_THAT(cluster_.berth({"up", "--dir", "."}).err, HasSubstr("is damaged"));
  EXPECT_EQ(fingerprint(cluster_.file("scheduler/store")), damaged_);
  EXPECT_TRUE(is_alive(pid_));
  fs::remove_all(cluster_.file("scheduler/store"));
  fs::rename(cluster_.file("intact"), cluster_.file("scheduler/store"));
}

TEST(Inspect, ATornTailIsNotCorruption) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  cluster.must({"run", "--", "true"});
  cluster.kill("scheduler");
  const std::string log = newest_log(cluster.file("scheduler/store"));
  // The start of a record, as a write that was cut off leaves it.
  write(log, read(log) + read(log).substr(0, 12));
  const Json json = report({cluster.file("scheduler")});
  EXPECT_THAT(json["findings"], IsEmpty());
  EXPECT_THAT(json["notes"].dump(), HasSubstr("torn"));
  cluster.up();
  EXPECT_EQ(cluster.show("1")["state"], "succeeded");
}

// ---- Released formats ----

using Formats = testing::TestWithParam<int>;

INSTANTIATE_TEST_SUITE_P(All, Formats,
                         testing::Range(state::kOldestFormatVersion, state::kFormatVersion + 1));

TEST_P(Formats, TheStoresOpenWhole) {
  BERTH_NEEDS_ROOT();  // The stored jobs are root's.
  const Cluster cluster;
  cluster.up({"--demo-gpus", "2"});
  cluster.must({"down", "--dir", "."});
  std::string instance;
  edit_records(cluster.file("scheduler"), [&](const pb::Record& record) {
    if (record.has_node()) instance = record.node().instance();
  });
  for (const std::string daemon : {"scheduler", "node-1"}) {
    fs::remove_all(cluster.file(daemon + "/store"));
    fs::copy(fmt::format("{}/format-{}/{}", in_checkout("tests/fixtures"), GetParam(), daemon),
             cluster.file(daemon + "/store"));
  }
  // The stores come without the node's identity file, which belongs to one machine.
  edit_records(cluster.file("scheduler"), [&](pb::Record& record) {
    if (record.has_node()) record.mutable_node()->set_instance(instance);
  });
  EXPECT_EQ(report({cluster.file("node-1")})["containers"][0]["devices"][0]["id"], "gpu0");
  cluster.up();

  EXPECT_EQ(cluster.show("1")["tasks"][2]["state"], "succeeded");
  EXPECT_EQ(cluster.show("2")["exit_code"], 3);
  EXPECT_THAT(cluster.show("2")["tasks"][0]["attempts"], SizeIs(2));
  EXPECT_EQ(cluster.await("3", "lost")["devices"][0]["share"], 0.25);
  cluster.await("4", "succeeded");
  EXPECT_EQ(cluster.submit({"--", "true"}), "5");
}

}  // namespace
}  // namespace berth::test
