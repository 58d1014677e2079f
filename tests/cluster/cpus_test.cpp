// How tasks share a node's CPUs. The kernel's settings are the witness, since a loaded machine
// gives no reliable timing.

#include <filesystem>

#include "native/cgroup/cgroups.hpp"
#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

class Cpus : public OnEachBackend {
 protected:
  void SetUp() override {
    OnEachBackend::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    if (layout().parent_for("cpu").empty()) GTEST_SKIP() << "needs the cpu controller";
  }

  [[nodiscard]] native::CgroupLayout layout() const {
    return native::Cgroups::look_at(cluster_.file("node-1")).value().layout();
  }
  [[nodiscard]] bool is_unified() const { return layout().is_unified(layout().parent_for("cpu")); }
  [[nodiscard]] std::string cgroup_of(const std::string& job, const char* controller) const {
    return layout().find_in(layout().parent_for(controller), job + ".0.0.1");
  }

  [[nodiscard]] std::string start(const Words& flags) const {
    const Words sleeper = shell("echo $BERTH_CPUS $OMP_NUM_THREADS; exec sleep 600");
    const std::string job =
        lines_of(must_run(Words{"env", "-u", "OMP_NUM_THREADS"} + cluster_.cli(kNobody) +
                          Words{"submit"} + flags + sleeper))
            .at(0);
    eventually("it runs", [&] { return !variables_of(job).empty(); });
    return job;
  }
  [[nodiscard]] std::string variables_of(const std::string& job) const {
    return cluster_.berth({"logs", job}).out;
  }

  /// In microseconds of each 100,000. It is not positive if there is none.
  [[nodiscard]] std::int64_t quota_of(const std::string& job) const {
    return native::read_number(cgroup_of(job, "cpu") +
                               (is_unified() ? "/cpu.max" : "/cpu.cfs_quota_us"));
  }
  [[nodiscard]] std::int64_t weight_of(const std::string& job) const {
    return native::read_number(cgroup_of(job, "cpu") +
                               (is_unified() ? "/cpu.weight" : "/cpu.shares"));
  }
  [[nodiscard]] CpuSet cpus_of(const std::string& job) const {
    const pid_t pid = cluster_.await(job, "running")["pid"];
    const std::string status = read(fmt::format("/proc/{}/status", pid));
    constexpr std::string_view kLabel = "Cpus_allowed_list:";
    return parse_cpu_list(lines_of(status.substr(status.find(kLabel) + kLabel.size())).at(0));
  }
};

TEST_P(Cpus, WithNoRequestATaskHasAllAndItsDevicesPartUnderContention) {
  cluster_.configure("node-1", "cpus", "16");
  const std::string large = start({"--gpu", "6"});
  const std::string small = start({"--gpu", "2"});
  EXPECT_LE(quota_of(large), 0);
  EXPECT_EQ(cpus_of(large), native::own_cpus());
  EXPECT_EQ(weight_of(large), 3 * weight_of(small));
  EXPECT_EQ(variables_of(large), "12 12\n");
  if (is_unified()) {
    EXPECT_EQ(read(cgroup_of(large, "cpu") + "/../cpu.weight"), "1600\n");
  }
  EXPECT_EQ(variables_of(start({"--env", "OMP_NUM_THREADS=5"})), "1 5\n");
}

TEST_P(Cpus, AFractionOrAnOverbookedNodeGivesAQuota) {
  cluster_.configure("node-1", "cpus", std::to_string(native::usable_cpus() + 3));
  const std::string whole = start({"--cpu", "2"});
  EXPECT_EQ(quota_of(whole), 200'000);
  EXPECT_EQ(cpus_of(whole), native::own_cpus());
  const std::string part = start({"--cpu", "1.5"});
  EXPECT_EQ(quota_of(part), 150'000);
  EXPECT_EQ(variables_of(part), "2 2\n");
}

TEST_P(Cpus, AWholeNumberGetsCoresOfItsOwnWhichAreKeptAndRepaired) {
  if (layout().parent_for("cpuset").empty() || native::usable_cpus() < 2)
    GTEST_SKIP() << "needs the cpuset controller and two CPUs";
  cluster_.configure("node-1", "cpus", "2");
  cluster_.configure("node-1", "rule_check_interval", "100ms");
  const std::string first = start({"--cpu", "1"});
  const CpuSet own = cpus_of(first);
  EXPECT_EQ(own.size(), 1U);
  EXPECT_LE(quota_of(first), 0);
  EXPECT_EQ(must_run(cluster_.cli(kNobody) + Words{"exec", first} +
                     shell("unset OMP_NUM_THREADS; nproc")),
            "1\n");

  const auto widen = [&] {
    ASSERT_TRUE(native::write_setting(cgroup_of(first, "cpuset") + "/cpuset.cpus",
                                      format_cpu_list(native::own_cpus())));
  };
  const auto await_repair = [&] {
    eventually("it has its core again", [&] { return cpus_of(first) == own; });
  };
  widen();
  await_repair();
  // First the store says which cores it has, and then only its manifest.
  for (const bool lose_store : {false, true}) {
    cluster_.kill("node-1");
    widen();
    if (lose_store) std::filesystem::remove_all(cluster_.file("node-1/store"));
    cluster_.up();
    await_repair();
    const std::string second = start({"--cpu", "1"});
    EXPECT_EQ(cpus_of(second).size(), 1U);
    EXPECT_NE(cpus_of(second), own);
    cluster_.must({"cancel", "--kill", second});
  }
  EXPECT_THAT(cluster_.log_of("node-1"), HasSubstr("it had the cores"));
}

TEST_P(Cpus, TheCoresAreNearTheDevice) {
  const CpuSet all = native::own_cpus();
  if (layout().parent_for("cpuset").empty() || !all.contains(0) || !all.contains(1))
    GTEST_SKIP() << "needs the cpuset controller and the CPUs 0 and 1";
  cluster_.configure("node-1", "cpus", "2");
  for (const std::uint32_t socket : {0, 1}) {
    cluster_.configure(
        "node-1", "plugins",
        fmt::format("\n  static:\n    devices:\n      - {{id: gpu0, kind: gpu, paths: "
                    "[devices/gpu0], stand_in: true, numa_node: {}}}",
                    socket));
    // hwloc's description stands in for a host with two sockets.
    cluster_.kill("node-1");
    must_run(Words{"env", "HWLOC_SYNTHETIC=numa:2 core:1 pu:1"} + cluster_.cli() +
             Words{"up", "--dir", "."});
    const std::string job = start({"--gpu", "1", "--cpu", "1"});
    EXPECT_EQ(cpus_of(job), CpuSet{socket});
    cluster_.must({"cancel", "--kill", job});
    cluster_.await(job, "cancelled");
  }
}

TEST_P(Cpus, AJobFromWithinAJobGetsItsOwnThreadCount) {
  cluster_.configure("node-1", "cpus", "16");
  const auto nested = [&](const std::string& before) {
    return must_run(Words{"env", "-u", "OMP_NUM_THREADS"} + cluster_.cli() +
                    Words{"run", "--cpu", "2"} +
                    shell(before + " bin/berth run --cpu 3 -- printenv OMP_NUM_THREADS"));
  };
  EXPECT_EQ(nested(""), "3\n");
  EXPECT_EQ(nested("OMP_NUM_THREADS=7"), "7\n");
}

BERTH_ON_EACH_BACKEND(Cpus);

}  // namespace
}  // namespace berth::test
