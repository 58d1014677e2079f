// What the jobs of a node share, and who gives way when it runs out.

#include <fmt/format.h>

#include <filesystem>

#include "native/cgroup/cgroups.hpp"
#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

constexpr uid_t kDaemon = 1;

class Crowding : public OnEachBackend {
 protected:
  /// The node's cgroup for a controller. Empty if it has none.
  [[nodiscard]] std::string parent_for(const std::string& controller) const {
    auto parents = native::Cgroups::look_at(cluster_.file("node-1")).value().layout().limit_parents;
    return parents[controller];
  }

  /// Returns once the script has printed "ready".
  [[nodiscard]] std::string start(uid_t user, const Words& flags, const std::string& script) const {
    const Words submit = Words{"submit", "--cpu", "0.2"} + flags + shell(script);
    const std::string job = lines_of(run(cluster_.cli(user) + submit).out).at(0);
    eventually("it is ready", [&] { return contains(cluster_.berth({"logs", job}).out, "ready"); });
    return job;
  }

  /// A script that keeps this much in the memory of one process.
  static std::string hold(int mebibytes) {
    return fmt::format(
        "exec python3 -c 'import time; b = b\"x\" * ({} << 20); print(\"ready\", flush=True); "
        "time.sleep(600)'",
        mebibytes);
  }
};

TEST_P(Crowding, AJobWithoutAReservationUsesWhatIsFreeAndIsKilledFirst) {
  if (parent_for("memory").empty()) GTEST_SKIP() << "needs the memory controller";
  cluster_.configure("node-1", "memory", "400M");
  const std::string large = start(kNobody, {}, hold(300));
  const std::string reserved = start(kDaemon, {"--memory", "350M"}, hold(280));
  EXPECT_THAT(cluster_.await(large, "failed")["reason"].get<std::string>(), HasSubstr("memory"));

  // The smaller process goes too, although the kernel would rather take the larger.
  const Ran small = run(cluster_.cli(kNobody) + Words{"run", "--cpu", "0.2"} + shell(hold(200)));
  EXPECT_EQ(small.exit_code, 137);
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");

  cluster_.configure("node-1", "memory", "800M");
  EXPECT_EQ(cluster_.show(start(kNobody, {}, hold(300)))["state"], "running");
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
}

TEST_P(Crowding, SharedMemoryThatAJobHasLeftCostsNoOtherItsReservation) {
  if (parent_for("memory").empty()) GTEST_SKIP() << "needs the memory controller";
  cluster_.configure("node-1", "memory", "200M");
  const std::string left = fmt::format("/dev/shm/berth-test-{}", ::getpid());
  cluster_.must(Words{"run"} + shell("head -c 120M /dev/zero >" + left));
  const Ran reserved = cluster_.berth(
      {"run", "--memory", "200M", "--", "python3", "-c", "print(len(b'x' * (150 << 20)) >> 20)"});
  std::filesystem::remove(left);
  EXPECT_EQ(reserved.out, "150\n") << reserved.err;
}

TEST_P(Crowding, TheUserWithTheMostProcessesGivesWay) {
  const std::string parent = parent_for("pids");
  if (parent.empty()) GTEST_SKIP() << "needs the pids controller";
  EXPECT_LE(std::stol(read(parent + "/pids.max")),
            std::stol(read("/proc/sys/kernel/pid_max")) / 4 * 3);
  ASSERT_TRUE(native::write_setting(parent + "/pids.max", "100"));
  const auto spawn = [](int count) {
    return fmt::format(
        "i=1; while [ $i -lt {} ]; do sleep 600 & i=$((i+1)); done; echo ready; wait", count);
  };
  const std::string small = start(kNobody, {}, spawn(30));
  const std::string large = start(kNobody, {}, spawn(62));
  EXPECT_EQ(run(cluster_.cli(kNobody) + Words{"run", "--cpu", "0.2", "--", "true"}).exit_code, 0);
  EXPECT_EQ(cluster_.show(large)["state"], "running") << "a user who is alone keeps all";

  const std::string other = start(kDaemon, {}, spawn(40));
  EXPECT_THAT(cluster_.await(large, "failed")["reason"].get<std::string>(),
              HasSubstr("short of process ids"));
  EXPECT_EQ(cluster_.show(small)["state"], "running");
  EXPECT_EQ(cluster_.show(other)["state"], "running");
}

TEST_P(Crowding, ACgroupThatIsUsedAgainCarriesNothingOver) {
  const std::string parent = parent_for("cpu");
  if (!exists(parent + "/cpu.shares")) GTEST_SKIP() << "needs the v1 cpu controller";
  const auto own = [&](int job) { return fmt::format("cd {}/{}.0.0.1; ", parent, job); };
  const std::string first = cluster_.must(
      Words{"run"} +
      shell(own(1) + "stat -c %i .; echo 2 >cpu.shares; echo 5000 >cpu.cfs_period_us"));
  EXPECT_EQ(cluster_.must(Words{"run"} +
                          shell(own(2) + "stat -c %i .; cat cpu.shares cpu.cfs_period_us")),
            first + "1024\n100000\n");
}

BERTH_ON_EACH_BACKEND(Crowding);

TEST(Keeping, OneUsersOutputAndFilesPushOutOnlyTheirOwn) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  cluster.up({"--cpus", "2"});
  cluster.configure("node-1", "keep_outputs_size", "1M");
  write(cluster.file("input"), "");
  const auto leave = [&](uid_t user, const std::string& size) {
    const Words job = shell(fmt::format("head -c {} /dev/zero | tee result", size));
    ASSERT_EQ(run(cluster.cli(user) + Words{"submit", "--wait", "--copy", "input"} + job).exit_code,
              0);
  };
  leave(kDaemon, "100");
  for (int job = 0; job < 3; ++job) leave(kNobody, "600K");
  eventually("the large user's older ones are gone", [&] {
    return native::list_folder(cluster.file("node-1/finished")).size() == 2 &&
           native::list_folder(cluster.file("node-1.work/kept")).size() == 2 &&
           cluster.berth({"logs", "3"}).exit_code != 0;
  });
  EXPECT_EQ(cluster.must({"logs", "1"}).size(), 100U);
  EXPECT_THAT(cluster.must({"fetch", "1", "--list"}), HasSubstr("result"));
}

}  // namespace
}  // namespace berth::test
