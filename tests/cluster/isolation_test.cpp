#include <bpf/bpf.h>
#include <fmt/format.h>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class Isolation : public OnEachBackend {
 protected:
  Words opened_by(const Words& flags, const Words& prefix = {}) {
    return lines_of(cluster_.must(Words{"run"} + flags + Words{"--"} + prefix +
                                  Words{cluster_.probe(), "open"} + cluster_.device_files()));
  }

  /// Puts rules that shut out every device in place of Berth's.
  static void deny_everything(const std::string& cgroup) {
    if (GetParam() == "v1") {
      ASSERT_TRUE(native::write_setting(cgroup + "/devices.deny", "a"));
      return;
    }
    const std::array<bpf_insn, 2> code{
        {{BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0}, {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}}};
    const Fd other(::bpf_prog_load(BPF_PROG_TYPE_CGROUP_DEVICE, "other", "", code.data(),
                                   code.size(), nullptr));
    const auto folder = native::open_file(cgroup, O_RDONLY);
    ASSERT_TRUE(folder);
    ASSERT_EQ(::bpf_prog_attach(other.get(), folder->get(), BPF_CGROUP_DEVICE, BPF_F_ALLOW_MULTI),
              0);
  }

  void await_repairs(int count) {
    eventually("the repair is counted",
               [&] { return cluster_.json({"nodes"})[0]["rule_repairs"] == count; });
  }

  /// Starts a job on gpu0 that keeps trying it and `foreign`.
  std::string start_race(const std::string& foreign) {
    auto job = cluster_.submit(
        {"--gpu", "1", "--", cluster_.probe(), "race", "devices/gpu0", foreign, "stop"});
    eventually("the race is on", [&] { return cluster_.must({"logs", job}) == "racing\n"; });
    return job;
  }

  void expect_clean_race(const std::string& job) {
    write(cluster_.file("stop"), "");
    EXPECT_EQ(cluster_.must({"logs", "-f", job}), "racing\n0 wrong\n");
  }
};

BERTH_ON_EACH_BACKEND(Isolation);

TEST_P(Isolation, AJobOpensExactlyItsOwnDevices) {
  EXPECT_THAT(opened_by({"--gpu", "1"}), ElementsAre("gpu0"));
  EXPECT_THAT(opened_by({}), IsEmpty());
  cluster_.await(cluster_.submit_held({"--gpu", "2"}), "running");
  EXPECT_THAT(opened_by({"--gpu", "3"}), ElementsAre("gpu2", "gpu3", "gpu4"));
  EXPECT_THAT(opened_by({"--gpu", "0.25"}), ElementsAre("gpu2"));
}

TEST_P(Isolation, TheEnvironmentOpensNothing) {
  const Words all{"env", "CUDA_VISIBLE_DEVICES=all", "NVIDIA_VISIBLE_DEVICES=all"};
  EXPECT_THAT(opened_by({}, all), IsEmpty());
  EXPECT_THAT(opened_by({"--gpu", "1"}, all), ElementsAre("gpu0"));
}

TEST_P(Isolation, OrdinaryDevicesStayOpen) {
  EXPECT_EQ(cluster_.must(
                {"run", "--", cluster_.probe(), "open", "/dev/null", "/dev/urandom", "/dev/ptmx"}),
            "null\nurandom\nptmx\n");
}

TEST_P(Isolation, AUserCannotLeaveTheCgroup) {
  const std::string cgroup =
      cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running")["cgroup"];
  const Ran ran = run(cluster_.cli(kNobody) +
                      Words{"run", "--", "sh", "-c", R"(echo $$ > "$0/cgroup.procs")", cgroup});
  EXPECT_NE(ran.exit_code, 0);
  EXPECT_THAT(ran.err, HasSubstr("Permission denied"));
}

TEST_P(Isolation, RulesChangedUnderARunningNodeAreRepaired) {
  cluster_.configure("node-1", "rule_check_interval", "20ms");
  const std::string cgroup =
      cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running")["cgroup"];

  remove_device_rules(cgroup);
  await_repairs(1);
  EXPECT_THAT(cluster_.openable_in(cgroup), ElementsAre("gpu0"));
  deny_everything(cgroup);
  await_repairs(2);
  EXPECT_THAT(cluster_.openable_in(cgroup), ElementsAre("gpu0"));

  EXPECT_THAT(cluster_.log_of("node-1"),
              HasSubstr("repaired the device rules of container 1.0.0.1"));
  const std::string server = cluster_.json({"token"})["address"];
  EXPECT_THAT(run({"curl", "-sS", "--noproxy", "*", server + "/metrics"}).out,
              HasSubstr("berth_node_rule_repairs_total{node=\"node-1\"} 2\n"));
  if (GetParam() == "v2") {
    EXPECT_THAT(device_programs(cgroup), SizeIs(1));
  }
}

TEST_P(Isolation, RulesReplacedWhileTheNodeIsDownAreRepaired) {
  const std::string cgroup =
      cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running")["cgroup"];
  cluster_.kill("node-1");
  remove_device_rules(cgroup);
  deny_everything(cgroup);
  ASSERT_THAT(cluster_.openable_in(cgroup), IsEmpty());
  cluster_.up();
  await_repairs(1);
  EXPECT_THAT(cluster_.openable_in(cgroup), ElementsAre("gpu0"));
}

TEST_P(Isolation, ReapplyingOpensNoGapAndPilesNothingUp) {
  const std::string job = start_race("devices/gpu1");
  const std::string cgroup = cluster_.await(job, "running")["cgroup"];
  const std::string plugins = read(cluster_.file("node-1.yaml"));
  const std::string devices = plugins.substr(
      plugins.find("    devices:"), plugins.find("isolation:") - plugins.find("    devices:"));
  // Each restart changes the rules, between denying the whole major and denying card by card.
  for (int round = 0; round < 6; ++round) {
    cluster_.configure("node-1", "plugins",
                       fmt::format("\n  static:\n    exclusive_majors: [{}]\n{}",
                                   round % 2 == 0 ? "" : "120", devices));
  }
  if (GetParam() == "v2") {
    EXPECT_THAT(device_programs(cgroup), SizeIs(1));
  }
  expect_clean_race(job);
}

TEST_P(Isolation, ARepairNeverShutsTheOwnerOut) {
  cluster_.configure("node-1", "rule_check_interval", "10ms");
  const std::string job = start_race("");
  const Json task = cluster_.await(job, "running");
  for (int repairs = 1; repairs <= 10; ++repairs) {
    {
      // On v1 the removal itself shuts every device for a moment. Only the repair is on trial.
      const Paused node(cluster_.pid_of("node-1"));
      const Paused racer(task["pid"]);
      remove_device_rules(task["cgroup"]);
    }
    await_repairs(repairs);
  }
  expect_clean_race(job);
}

TEST_P(Isolation, TwoClustersLeaveEachOtherAlone) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const Json ours = cluster_.await(job, "running");
  {
    const Cluster other;
    other.up({"--demo-gpus", "2"});
    other.configure("node-1", "isolation", "cgroup-" + GetParam());
    EXPECT_NE(other.await(other.submit_held({"--gpu", "2"}), "running")["cgroup"], ours["cgroup"]);
  }
  EXPECT_TRUE(is_alive(ours["pid"]));
  EXPECT_THAT(cluster_.openable_in(ours["cgroup"]), ElementsAre("gpu0"));
}

TEST_P(Isolation, LimitsAreEnforced) {
  if (contains(cluster_.json({"nodes"})[0]["warnings"].dump(), "limits are not enforced"))
    GTEST_SKIP() << "this cgroup has no controllers to give";
  const Ran hog = cluster_.berth({"run", "--memory", "32M", "--", cluster_.probe(), "hog", "200"});
  EXPECT_EQ(hog.exit_code, 137);
  EXPECT_THAT(hog.err, HasSubstr("out of memory: killed at its limit of 32M"));
  EXPECT_EQ(cluster_.must({"run", "--memory", "32M", "--", cluster_.probe(), "hog", "8"}), "x");

  const std::string quota = cluster_.must(
      {"run", "--cpu", "0.25", "--", "sh", "-c",
       R"(cat /sys/fs/cgroup/cpu$(sed -n 's/^[0-9]*:cpu[,:][^/]*//p' /proc/self/cgroup)/cpu.cfs_quota_us ||
          cat /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/cpu.max)"});
  EXPECT_THAT(quota, ::testing::StartsWith("25000"));

  cluster_.configure("node-1", "max_processes", "4");
  const Ran forks =
      cluster_.berth({"run", "--", "sh", "-c", "for i in 1 2 3 4 5 6; do sleep 600 & done"});
  EXPECT_NE(forks.exit_code, 0);
  EXPECT_THAT(forks.err, HasSubstr("fork"));
}

}  // namespace
}  // namespace berth::test
