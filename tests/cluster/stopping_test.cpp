// How jobs are ended: cancel, Ctrl-C, time limits, and what they leave behind.

#include <fmt/format.h>
#include <sys/stat.h>

#include <csignal>

#include "tests/cluster/inspecting.hpp"

namespace berth::test {
namespace {

using ::testing::ElementsAre;

/// Leaves a detached grandchild that ignores SIGTERM, holds a file open, and writes its pid.
const char* const kLeaveGrandchild =
    R"sh((setsid sh -c 'trap "" TERM; exec 3</dev/null; echo $$ > orphan.new; mv orphan.new orphan; exec sleep 600' &); )sh"
    "mkfifo gate-$BERTH_JOB_ID; read code < gate-$BERTH_JOB_ID; exit $code";

/// Succeeds only if the grandchild is gone by the time it has the devices.
const char* const kExpectNoOrphan = "! grep -qs '^State:.[^Z]' /proc/$(cat orphan)/status";

pid_t await_orphan(const Cluster& cluster) {
  eventually("there is a grandchild", [&] { return exists(cluster.file("orphan")); });
  return std::stoi(read(cluster.file("orphan")));
}

void expect_leftovers_killed(const Cluster& cluster, bool cancel) {
  const std::string job = cluster.submit({"--gpu", "8", "--", "sh", "-c", kLeaveGrandchild});
  const pid_t orphan = await_orphan(cluster);
  const std::string next = cluster.submit({"--gpu", "1", "--", "sh", "-c", kExpectNoOrphan});
  if (cancel) {
    cluster.must({"cancel", job});
  } else {
    cluster.release(job, 0);
  }
  cluster.await(job, cancel ? "cancelled" : "succeeded");
  EXPECT_FALSE(is_alive(orphan));
  cluster.await(next, "succeeded");
  ::unlink(cluster.file("orphan").c_str());
}

/// A process in a frozen v1 cgroup outlasts SIGKILL, like one that is stuck in a driver.
class Freezer {
 public:
  explicit Freezer(pid_t pid)
      : cgroup_(fmt::format("{}/berth-test-{}", own_v1_cgroup("freezer"), ::getpid())) {
    ::mkdir(cgroup_.c_str(), 0755);
    write(cgroup_ + "/cgroup.procs", std::to_string(pid));
    write(cgroup_ + "/freezer.state", "FROZEN");
  }
  Freezer(const Freezer&) = delete;
  Freezer& operator=(const Freezer&) = delete;
  ~Freezer() {
    for (const pid_t pid : native::cgroup_processes(cgroup_))
      write(cgroup_ + "/../cgroup.procs", std::to_string(pid));
    EXPECT_EQ(::rmdir(cgroup_.c_str()), 0);
  }

  [[nodiscard]] bool is_frozen() const { return read(cgroup_ + "/freezer.state") == "FROZEN\n"; }

 private:
  std::string cgroup_;
};

using Leftovers = OnEachBackend;
BERTH_ON_EACH_BACKEND(Leftovers);

TEST_P(Leftovers, AreGoneBeforeTheDeviceIsOfferedAgain) {
  expect_leftovers_killed(cluster_, true);
  expect_leftovers_killed(cluster_, false);
}

TEST_P(Leftovers, ThatCannotBeKilledWithholdTheDevice) {
  if (own_v1_cgroup("freezer").empty()) GTEST_SKIP() << "needs the cgroup v1 freezer";
  const std::string job = cluster_.submit({"--gpu", "8", "--", "sh", "-c", kLeaveGrandchild});
  std::string next;
  {
    const Freezer freezer(await_orphan(cluster_));
    eventually("it is frozen", [&] { return freezer.is_frozen(); });
    next = cluster_.submit({"--gpu", "1", "--", "sh", "-c", kExpectNoOrphan});
    cluster_.release(job, 4);
    eventually("the device is withheld",
               [&] { return !cluster_.device("gpu0")["reason"].is_null(); });
    EXPECT_THAT(cluster_.must({"why", next}),
                HasSubstr("container 1.0.0.1 has processes that cannot be killed"));
    cluster_.kill("node-1");
    cluster_.up();
    EXPECT_EQ(cluster_.show(next)["state"], "pending");
  }
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 4);
  cluster_.await(next, "succeeded");
}

TEST_P(Leftovers, ThatCannotBeKilledGiveUpADeviceToARepair) {
  if (own_v1_cgroup("freezer").empty()) GTEST_SKIP() << "needs the cgroup v1 freezer";
  const std::string job =
      cluster_.submit({"--gpu", "8", "--cpu", "0.1", "--", "sh", "-c", kLeaveGrandchild});
  {
    const Freezer freezer(await_orphan(cluster_));
    eventually("it is frozen", [&] { return freezer.is_frozen(); });
    const Json task = cluster_.await(job, "running");
    cluster_.release(job, 4);
    cluster_.kill("node-1");
    eventually("it is withheld", [&] { return findings({cluster_.file("node-1")}).size() == 8; });
    EXPECT_THAT(inspect({cluster_.file("node-1")}).out, HasSubstr("node-1 --release gpu3"));
    EXPECT_EQ(inspect({"repair", cluster_.file("node-1"), "--release", "gpu3", "--yes"}).exit_code,
              0);
    {
      // The shim goes on killing whatever is in the cgroup, which the probe has to join.
      const Paused shim(parent_of(await_orphan(cluster_)));
      EXPECT_THAT(cluster_.openable_in(task["cgroup"]),
                  ElementsAre("gpu0", "gpu1", "gpu2", "gpu4", "gpu5", "gpu6", "gpu7"));
    }
    cluster_.up();
    EXPECT_EQ(cluster_.must(Words{"run", "--gpu", "1", "--", cluster_.probe(), "open"} +
                            cluster_.device_files()),
              "gpu3\n");
    EXPECT_EQ(cluster_.device("gpu0")["free"], 0);
  }
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 4);
}

class Stopping : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "8"}); }

  /// A job that runs `on_signal` at SIGTERM and SIGINT, says "ready", and waits.
  static Words trapping(const std::string& on_signal) {
    return {"--", "sh", "-c",
            fmt::format("trap '{}' TERM INT; echo ready; while :; do sleep 600 & wait; done",
                        on_signal)};
  }

  std::string submit_ready(const Words& arguments) {
    std::string job = cluster_.submit(arguments);
    eventually("it is ready", [&] { return cluster_.must({"logs", job}) == "ready\n"; });
    return job;
  }

  Cluster cluster_;
};

TEST_F(Stopping, LeftoversAreKilledWithoutIsolationToo) {
  cluster_.configure("node-1", "isolation", "off");
  expect_leftovers_killed(cluster_, true);
  expect_leftovers_killed(cluster_, false);
}

TEST_F(Stopping, CancelIsPoliteFirst) {
  const std::string job = submit_ready(Words{"--retries", "3"} + trapping("echo saving; exit 9"));
  cluster_.must({"cancel", job});
  const Json task = cluster_.await(job, "cancelled");
  EXPECT_EQ(task["exit_code"], 9);
  EXPECT_EQ(task["attempts"].size(), 1);
  EXPECT_EQ(cluster_.must({"logs", job}), "ready\nsaving\n");
}

TEST_F(Stopping, ACancelledJobNeverPassesForASuccess) {
  const std::string job = submit_ready(trapping("exit 0"));
  cluster_.must({"cancel", job});
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 143);
}

TEST_F(Stopping, AJobThatGetsOverCtrlCSucceeds) {
  Background running(cluster_.cli() + Words{"run"} + trapping("exit 0"));
  eventually("it is ready", [&] { return running.out() == "ready\n"; });
  ::kill(running.pid(), SIGINT);
  EXPECT_EQ(running.wait(), 0);
  EXPECT_EQ(cluster_.show("1")["state"], "succeeded");
}

TEST_F(Stopping, CancelKillsAfterTheGracePeriod) {
  const std::string job = submit_ready(Words{"--grace", "100ms"} + trapping(":"));
  cluster_.must({"cancel", job});
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 137);
}

TEST_F(Stopping, CancelEndsTheWaitingTasksOfAHugeArray) {
  const std::string job =
      cluster_.submit({"--gpu", "1", "--array", "0-999999", "--", "sleep", "600"});
  cluster_.must({"cancel", job});
  EXPECT_THAT(cluster_.berth({"wait", job}).err, HasSubstr("job 1 was cancelled"));
  EXPECT_EQ(cluster_.json({"jobs"})[0]["task_counts"]["cancelled"], 1'000'000);
}

TEST_F(Stopping, TheTimeLimitHoldsWithTheNodeDown) {
  const std::string job = cluster_.submit({"--time-limit", "1s", "--", "sleep", "600"});
  eventually("it has started", [&] { return !cluster_.show(job)["started_at"].is_null(); });
  const pid_t pid = cluster_.show(job)["tasks"][0]["pid"];
  cluster_.kill("node-1");
  eventually("it is stopped", [&] { return !is_alive(pid); });
  cluster_.up();
  const Ran waited = cluster_.berth({"wait", job});
  EXPECT_EQ(waited.exit_code, 143);
  EXPECT_EQ(waited.err, "berth: job 1 failed: reached its time limit of 1s\n");
}

TEST_F(Stopping, CtrlCReachesTheJob) {
  Background running(cluster_.cli() +
                     Words{"run", "--", "sh", "-c",
                           "trap 'echo interrupted; exit 6' INT; echo ready; sleep 600 & wait"});
  eventually("it is ready", [&] { return running.out() == "ready\n"; });
  ::kill(running.pid(), SIGINT);
  EXPECT_EQ(running.wait(), 6);
  EXPECT_EQ(running.out(), "ready\ninterrupted\n");
}

TEST_F(Stopping, ASecondCtrlCKills) {
  Background running(cluster_.cli() + Words{"run"} + trapping("echo no"));
  eventually("it is ready", [&] { return running.out() == "ready\n"; });
  ::kill(running.pid(), SIGINT);
  eventually("it has refused", [&] { return running.out().starts_with("ready\nno\n"); });
  ::kill(running.pid(), SIGINT);
  EXPECT_EQ(running.wait(), 137);
}

TEST_F(Stopping, CtrlCWithdrawsAWaitingJob) {
  cluster_.await(cluster_.submit_held({"--gpu", "8"}), "running");
  Background running(cluster_.cli() + Words{"run", "--gpu", "1", "--", "true"});
  eventually("it is queued", [&] { return cluster_.berth({"show", "2"}).exit_code == 0; });
  ::kill(running.pid(), SIGINT);
  EXPECT_EQ(running.wait(), 130);
  EXPECT_EQ(cluster_.show("2")["state"], "cancelled");
}

TEST_F(Stopping, RunCancelsAJobWhoseReaderHasGone) {
  EXPECT_EQ(run(Words{"sh", "-c", R"("$@" run -- yes | head -n 1)", "sh"} + cluster_.cli()).out,
            "y\n");
  cluster_.await("1", "cancelled");
}

}  // namespace
}  // namespace berth::test
