// A node, a device or a shim that has stopped working costs no job anything.

#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/cluster/directory.hpp"
#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::SizeIs;

class NodeFaults : public ::testing::Test {
 protected:
  /// It fails while the file `broken` exists, and for the job in the file `unwanted`.
  void use_prepare_command(const std::string& node) const {
    write(cluster_.file("prepare"), R"sh(#!/bin/sh
cd "$(dirname "$0")"
[ -e broken ] && { echo 'the card is stuck' >&2; exit 1; }
[ "$BERTH_JOB_ID" != "$(cat unwanted 2>/dev/null)" ]
)sh");
    ::chmod(cluster_.file("prepare").c_str(), 0755);
    write(cluster_.file(node + ".yaml"),
          read(cluster_.file(node + ".yaml")) + "    prepare: prepare\n");
    cluster_.kill(node);
    cluster_.up();
  }

  [[nodiscard]] Json devices_of(const std::string& node, const std::string& field) const {
    Json values = Json::array();
    for (const auto& device : cluster_.json({"devices"})) {
      if (device["node"] == node) values.push_back(device[field]);
    }
    return values;
  }

  void expect_sweep_succeeds() const {
    const std::string job = cluster_.submit({"--gpu", "1", "--array", "0-39", "--", "true"});
    cluster_.await(job, "succeeded");
  }

  Cluster cluster_;
};

TEST_F(NodeFaults, ANodeThatCannotStartAnythingIsClosedUntilItCan) {
  cluster_.up({"--nodes", "2", "--demo-gpus", "2", "--cpus", "4"});
  const std::string folder = cluster_.file("node-1/containers");
  fs::remove(folder);
  write(folder, "in the way");
  expect_sweep_succeeds();
  EXPECT_THAT(devices_of("node-1", "free"), Each(0));
  EXPECT_THAT(cluster_.must({"nodes"}), HasSubstr("out of service: it cannot start containers"));
  const Ran doctor = cluster_.berth({"doctor", "--dir", "."});
  EXPECT_NE(doctor.exit_code, 0);
  EXPECT_THAT(doctor.out, HasSubstr("cannot start containers"));

  const std::string pinned = cluster_.submit({"--constraint", "node=node-1", "--", "true"});
  EXPECT_THAT(cluster_.must({"why", pinned}), HasSubstr("out of service"));
  fs::remove(folder);
  cluster_.await(pinned, "succeeded");
  EXPECT_THAT(devices_of("node-1", "free"), Each(1));
}

TEST_F(NodeFaults, ADeviceThatCannotBePreparedIsWithheldUntilItCan) {
  cluster_.up({"--nodes", "2", "--demo-gpus", "2", "--cpus", "4"});
  use_prepare_command("node-1");
  write(cluster_.file("broken"), "");
  expect_sweep_succeeds();
  EXPECT_THAT(devices_of("node-1", "healthy"), Each(false));
  EXPECT_THAT(cluster_.must({"devices"}), HasSubstr("the card is stuck"));

  fs::remove(cluster_.file("broken"));
  eventually("they are back", [&] { return devices_of("node-1", "healthy") == Json{true, true}; });
}

TEST_F(NodeFaults, IfPreparingFailsOnlyForOneJobThatJobFails) {
  cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
  use_prepare_command("node-1");
  write(cluster_.file("unwanted"), "1");
  expect_refusal(cluster_.berth({"run", "--gpu", "1", "--", "true"}), 125, "preparing gpu0 failed");
  EXPECT_THAT(devices_of("node-1", "healthy"), Each(true));
}

TEST_F(NodeFaults, AJobsOwnMistakesCloseNothing) {
  cluster_.up({"--demo-gpus", "1", "--demo-fpgas", "1", "--cpus", "4"});
  for (const Words& mistake :
       {Words{"--gpu", "1", "--", "no-such-command"},
        Words{"--gpu", "1", "--working-dir", "/no/such/folder", "--", "true"},
        Words{"--gpu", "1", "--output", "/no/such/folder/log", "--", "true"},
        Words{"--fpga", "1", "--bitstream", "/no/such/image", "--", "true"}}) {
    EXPECT_THAT(cluster_.await(cluster_.submit(mistake), "failed")["attempts"], SizeIs(1));
    EXPECT_THAT(devices_of("node-1", "free"), Each(1));
  }
}

TEST_F(NodeFaults, RulesThatCannotBeAppliedCloseTheNode) {
  BERTH_NEEDS_ROOT();
  if (own_v1_cgroup("devices").empty()) GTEST_SKIP() << "needs the v1 devices controller";
  if (::unshare(CLONE_NEWNS) != 0) GTEST_SKIP() << "needs a mount namespace";
  ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
  cluster_.configure("node-1", "rule_check_interval", "100ms");
  cluster_.configure("node-1", "isolation", "cgroup-v1");
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const std::string cgroup = cluster_.await(job, "running")["cgroup"];

  // The rules are lost, through a descriptor from before the cgroup became read-only.
  const auto allow = native::open_file(cgroup + "/devices.allow", O_WRONLY);
  ASSERT_EQ(::mount(cgroup.c_str(), cgroup.c_str(), nullptr, MS_BIND, nullptr), 0);
  ASSERT_EQ(::mount(nullptr, cgroup.c_str(), nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY, nullptr),
            0);
  EXPECT_TRUE(native::write_all(allow->get(), "a"));
  eventually("the node is closed", [&] {
    return contains(cluster_.must({"nodes"}), "cannot apply the device rules of container 1.0.0.1");
  });
  const std::string next = cluster_.submit({"--", "true"});
  EXPECT_EQ(cluster_.show(next)["state"], "pending");

  ASSERT_EQ(::umount2(cgroup.c_str(), MNT_DETACH), 0);
  cluster_.await(next, "succeeded");
  EXPECT_EQ(cluster_.show(job)["state"], "running");
}

TEST_F(NodeFaults, AStoppedShimIsWokenAndItsJobEndsTruly) {
  cluster_.up({"--cpus", "4"});
  const std::string job = cluster_.submit_held({});
  const pid_t shim = parent_of(cluster_.await(job, "running")["pid"]);
  ::kill(shim, SIGSTOP);
  cluster_.release(job, 7);
  EXPECT_EQ(cluster_.await(job, "failed")["exit_code"], 7);

  // It waits to serve again, as does the process that forks new ones.
  for (const auto& name : native::list_folder("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(name.c_str(), nullptr, 10));
    const auto info = native::process_info(pid);
    if (info && info->name == "berth-shim" && info->parent == cluster_.pid_of("node-1"))
      ::kill(pid, SIGSTOP);
  }
  cluster_.await(cluster_.submit({"--array", "1-4", "--", "sleep", "0.2"}), "succeeded");
}

TEST_F(NodeFaults, AJobWhoseFolderOrSocketIsDeletedKeepsItsExitCode) {
  cluster_.up({"--cpus", "4"});
  for (const std::string part : {"", "/control"}) {
    const std::string job =
        cluster_.submit(shell("echo before; mkfifo gate-$BERTH_JOB_ID; read code < "
                              "gate-$BERTH_JOB_ID; echo after; exit $code"));
    eventually("it has written", [&] { return cluster_.must({"logs", job}) == "before\n"; });
    cluster_.kill("node-1");
    const std::string folder = cluster_.file("node-1/containers/" + job + ".0.0.1");
    std::error_code ignored;
    fs::remove_all(folder + part, ignored);
    cluster_.up();
    eventually("its shim has made it again", [&] { return exists(folder + "/control"); });
    cluster_.release(job, 7);
    EXPECT_EQ(cluster_.await(job, "failed")["exit_code"], 7);
    const Ran logs = cluster_.berth({"logs", job});
    EXPECT_EQ(logs.out, part.empty() ? "after\n" : "before\nafter\n");
    EXPECT_EQ(logs.exit_code, part.empty() ? 1 : 0);
  }
}

TEST(Inheritance, AJobGetsNothingFromTheNodeManagersProcess) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  must_run(Words{"sh", "-c",
                 R"(ulimit -S -s 4096; ulimit -S -f 9999999; exec nice -n 7 choom -n 300 -- "$@")",
                 "sh"} +
           cluster.cli() + Words{"up", "--dir", ".", "--cpus", "2"});
  const std::string look = "ulimit -S -s; ulimit -S -f; nice; cat /proc/self/oom_score_adj";
  EXPECT_EQ(cluster.must(Words{"run", "--memory", "64M"} + shell(look)),
            run({"sh", "-c", "ulimit -S -s; ulimit -S -f"}).out + "0\n0\n");
}

TEST(Inheritance, WhatDescribesAHostIsRightForTheNode) {
  const Cluster cluster;
  cluster.up({"--cpus", "2"});
  const Words elsewhere{
      "env",         "HOSTNAME=login", "USER=other", "HOME=/no/such/home", "TMPDIR=/no/such/folder",
      "TMP=/var/tmp"};
  const Words look = shell("echo $HOSTNAME $USER $HOME ${TMPDIR-unset} $TMP");
  const std::string account =
      run({"sh", "-c", "getent passwd $(id -u) | cut -d: -f1,6 | tr ':\\n' '  '"}).out;
  EXPECT_EQ(must_run(elsewhere + cluster.cli() + Words{"run"} + look),
            fmt::format("{} {}unset /var/tmp\n", native::host_name(), account));
  EXPECT_THAT(must_run(elsewhere + cluster.cli() + Words{"run", "-e", "TMPDIR=/made/later"} + look),
              HasSubstr(" /made/later "));
}

TEST_F(WithDirectory, AnOutageHoldsAStartBackAndNeverCostsTheGroups) {
  ASSERT_EQ(as_visitor({"submit", "--hold", "--", "id", "-G"}).out, "1\n");
  ASSERT_EQ(as_visitor({"submit", "--hold", "--", "true"}).out, "2\n");
  begin_outage();
  for (const std::string job : {"1", "2"}) {
    cluster_.must({"release", job});
    eventually("it says why it waits", [&] {
      return contains(cluster_.must({"why", job}), "the directory service standin does not answer");
    });
  }
  cluster_.must({"cancel", "2"});
  cluster_.await("2", "cancelled");
  end_outage();
  EXPECT_THAT(cluster_.await("1", "succeeded")["attempts"], SizeIs(1));
  EXPECT_EQ(cluster_.must({"logs", "1"}), "61234 61235\n");
}

}  // namespace
}  // namespace berth::test
