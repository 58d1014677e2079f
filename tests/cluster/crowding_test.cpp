// What the jobs of a node share, and who gives way when it runs out.

#include <fmt/format.h>

#include <csignal>
#include <filesystem>

#include "base/amounts.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/cgroup/memory_cgroup.hpp"
#include "native/container/container_folder.hpp"
#include "native/sys/process.hpp"
#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

constexpr uid_t kDaemon = 1;
constexpr uid_t kBin = 2;
constexpr uid_t kMail = 8;
constexpr uid_t kNews = 9;
constexpr uid_t kGames = 5;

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

  /// A command that keeps this much in the memory of one process. It starts once the file `gate`
  /// exists, and prints `word` when it has the memory.
  static std::string take(int mebibytes, const std::string& word, const std::string& gate = "/") {
    return fmt::format(
        "until [ -e {} ]; do sleep 0.05; done; python3 -c 'import time; b = b\"x\" * ({} << 20); "
        "print(\"{}\", flush=True); time.sleep(600)'",
        gate, mebibytes, word);
  }
  static std::string hold(int mebibytes) { return take(mebibytes, "ready"); }

  [[nodiscard]] std::string reason_of_failure(const std::string& job) const {
    return cluster_.await(job, "failed")["reason"];
  }
};

/// With swap, jobs that have no reservation are slowed before they are killed.
class MemoryCrowding : public Crowding {
 protected:
  void SetUp() override {
    Crowding::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    if (parent_for("memory").empty()) GTEST_SKIP() << "needs the memory controller";
    if (lines_of(native::read_file("/proc/swaps").value_or("")).size() > 1)
      GTEST_SKIP() << "needs a host without swap";
    cluster_.configure("node-1", "memory", "400M");
  }

  void TearDown() override { std::filesystem::remove(shared_file_); }

  [[nodiscard]] native::MemoryCgroup unreserved() const {
    const auto layout = native::Cgroups::look_at(cluster_.file("node-1")).value().layout();
    return {layout, layout.unreserved_in(layout.memory_parent())};
  }

  /// An interpreter takes up to `margin` besides what its script holds.
  void await_limit(std::int64_t mebibytes, std::int64_t margin = 0) const {
    eventually("the limit has moved", [&] {
      const std::int64_t limit = unreserved().limit() / kMiB;
      return limit <= mebibytes && limit >= mebibytes - margin;
    });
  }

  /// Reads the job's output from its file, so it works while the node manager is paused.
  void await_output(const std::string& job, const std::string& word) const {
    const std::string file = cluster_.file(fmt::format("node-1/containers/{}.0.0.1/stdout", job));
    eventually("the job has printed the word",
               [&] { return contains(native::read_file(file).value_or(""), word); });
  }

  /// A killed job's shared memory is freed only after its end, and System V's later still.
  void await_shared_below(std::int64_t mebibytes) const {
    const auto layout = native::Cgroups::look_at(cluster_.file("node-1")).value().layout();
    const native::MemoryCgroup all(layout, layout.memory_parent());
    eventually("the shared memory is free", [&] { return all.use().shared < mebibytes * kMiB; });
  }

  /// A limit above the node's containers stands in for a host with no more memory than this.
  void shrink_host_to(std::int64_t mebibytes) const {
    const auto layout = native::Cgroups::look_at(cluster_.file("node-1")).value().layout();
    ASSERT_TRUE(native::MemoryCgroup(layout, layout.memory_parent()).set_limit(mebibytes * kMiB));
  }

  static constexpr std::int64_t kInterpreter = 24;
  const std::string shared_file_ = fmt::format("/dev/shm/berth-test-{}", ::getpid());
};

TEST_P(MemoryCrowding, AJobWithoutAReservationUsesWhatIsFreeAndIsKilledFirst) {
  const std::string large = start(kNobody, {}, hold(300));
  const std::string reserved = start(kDaemon, {"--memory", "350M"}, hold(280));
  EXPECT_THAT(reason_of_failure(large), HasSubstr("to make room for a reservation"));

  // The smaller process goes too, although it has made itself as unlikely a victim as it can.
  const Ran small = run(cluster_.cli(kNobody) + Words{"run", "--cpu", "0.2"} +
                        shell("echo 0 >/proc/self/oom_score_adj; " + hold(200)));
  EXPECT_EQ(small.exit_code, 137);
  // The kernel stops it at the limit, unless the node sees the reservation grow at that moment.
  EXPECT_THAT(small.err, testing::AnyOf(HasSubstr("the node ran out of unreserved memory"),
                                        HasSubstr("to make room for a reservation")));
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");

  // The restarted node still counts what the reservation uses, and frees that with its job.
  cluster_.configure("node-1", "memory", "800M");
  await_limit(520, kInterpreter);
  EXPECT_EQ(cluster_.show(start(kNobody, {}, hold(300)))["state"], "running");
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
  cluster_.must({"cancel", reserved});
  await_limit(800);
}

TEST_P(MemoryCrowding, AReservationThatLiesUnusedCostsNoJob) {
  const std::string earlier = start(kDaemon, {"--memory", "400M"}, hold(10));
  const std::string gate = cluster_.file("gate");
  const std::string large =
      start(kNobody, {}, fmt::format("({}) & {}", take(40, "grown", gate), hold(280)));
  EXPECT_EQ(cluster_.show(earlier)["state"], "running");
  cluster_.must({"cancel", earlier});
  await_limit(400);

  cluster_.must({"run", "--cpu", "0.2", "--memory", "400M", "--", "true"});
  const std::string later = start(kDaemon, {"--memory", "400M"}, hold(10));
  await_limit(390, kInterpreter);
  write(gate, "");
  await_output(large, "grown");
  for (const auto& job : {large, later}) EXPECT_EQ(cluster_.show(job)["state"], "running");
}

TEST_P(MemoryCrowding, AReservationThatGrowsSlowlyCostsAJobOnlyOnceTheNodeIsFull) {
  const std::string large = start(kNobody, {}, hold(250));
  const std::string gate = cluster_.file("gate");
  const std::string reserved = start(kDaemon, {"--memory", "400M"},
                                     fmt::format(R"(python3 -c '
import os, time
held = []
def grow(steps, word):
    for _ in range(steps):
        held.append(b"x" * (4 << 20))
        time.sleep(0.05)
    print(word, flush=True)
grow(25, "ready")
while not os.path.exists("{}"): time.sleep(0.05)
grow(25, "grown")
time.sleep(600)')",
                                                 gate));
  await_limit(300, kInterpreter);
  EXPECT_EQ(cluster_.show(large)["state"], "running");
  write(gate, "");
  EXPECT_THAT(reason_of_failure(large), HasSubstr("to make room for a reservation"));
  await_output(reserved, "grown");
  await_limit(200, kInterpreter);
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
}

TEST_P(MemoryCrowding, AReservationThatOutrunsTheNodeSurvivesALoweredScore) {
  const std::string gate = cluster_.file("gate");
  const std::string large = start(kNobody, {}, hold(200));
  const std::string reserved =
      start(kDaemon, {"--memory", "400M"}, "echo ready; " + take(300, "grown", gate));
  const pid_t pid = cluster_.await(large, "running")["pid"];
  {
    const Paused node(cluster_.pid_of("node-1"));
    const auto layout = native::Cgroups::look_at(cluster_.file("node-1")).value().layout();
    const auto processes =
        native::cgroup_processes(layout.find_in(layout.parent, large + ".0.0.1"));
    ASSERT_THAT(processes, ::testing::Contains(pid));
    for (const pid_t process : processes)
      ASSERT_TRUE(native::write_setting(fmt::format("/proc/{}/oom_score_adj", process), "0"));
    write(gate, "");
    await_output(reserved, "grown");
  }
  EXPECT_THAT(reason_of_failure(large), HasSubstr("to make room for a reservation"));
  await_limit(100, kInterpreter);
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
}

TEST_P(MemoryCrowding, AReservationThatOutrunsTheNodeOnAFullHostCostsTheJobWithoutOne) {
  shrink_host_to(400);
  const std::string gate = cluster_.file("gate");
  const std::string smaller = start(kNobody, {}, hold(120));
  const std::string reserved =
      start(kDaemon, {"--memory", "400M"}, "echo ready; " + take(320, "grown", gate));
  {
    const Paused node(cluster_.pid_of("node-1"));
    write(gate, "");
    await_output(reserved, "grown");
  }
  EXPECT_THAT(reason_of_failure(smaller), HasSubstr("the node ran out of unreserved memory"));
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
}

TEST_P(MemoryCrowding, ABurstOfSharedMemoryCostsNoOtherItsReservation) {
  cluster_.configure("node-1", "shared_memory", "host");
  const std::string gate = cluster_.file("gate");
  const std::string reserved =
      start(kDaemon, {"--memory", "300M"}, "echo ready; " + take(260, "grown", gate));
  // The kernel has to hold the line by itself.
  const std::string burst = start(kNobody, {},
                                  fmt::format("echo ready; until [ -e {}.burst ]; do sleep 0.05; "
                                              "done; exec head -c 500M /dev/zero >{}",
                                              gate, shared_file_));
  const pid_t writer = cluster_.await(burst, "running")["pid"];
  {
    const Paused node(cluster_.pid_of("node-1"));
    write(gate + ".burst", "");
    eventually("the writer is killed", [&] { return !is_alive(writer); });
    EXPECT_LE(std::filesystem::file_size(shared_file_), 400U << 20U);
    write(gate, "");
    await_output(reserved, "grown");
  }
  EXPECT_THAT(reason_of_failure(burst), HasSubstr("the node ran out of unreserved memory"));
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
  // What it has left does not starve the next job either.
  EXPECT_EQ(cluster_.show(start(kDaemon, {}, hold(50)))["state"], "running");
}

TEST_P(MemoryCrowding, TheLargestUserMakesRoomForAReservation) {
  const std::string other = start(kDaemon, {}, hold(130));
  const std::string small = start(kNobody, {}, hold(60));
  const std::string large = start(kNobody, {}, hold(110));
  const std::string reserved = start(kDaemon, {"--memory", "150M"}, hold(120));
  EXPECT_THAT(reason_of_failure(large), HasSubstr("its user had the most"));
  await_limit(280, kInterpreter);
  for (const auto& job : {other, small, reserved})
    EXPECT_EQ(cluster_.show(job)["state"], "running");
}

TEST_P(MemoryCrowding, TheKernelKillsAProcessOfTheLargestUser) {
  const std::string gate = cluster_.file("gate");
  const std::string other = start(kDaemon, {}, hold(130));
  const std::string small = start(kNobody, {}, "echo ready; " + take(70, "grown", gate));
  const std::string many =
      start(kNobody, {},
            fmt::format("for i in 1 2 3; do ({}) & done; echo ready; wait", take(68, "held")));
  const std::string score =
      fmt::format("/proc/{}/oom_score_adj", cluster_.await(other, "running")["pid"].get<int>());
  eventually("the smaller user is spared", [&] { return read(score) == "500\n"; });
  write(gate, "");
  eventually("one of the larger user's jobs has failed", [&] {
    return cluster_.show(many)["state"] == "failed" || cluster_.show(small)["state"] == "failed";
  });
  EXPECT_EQ(cluster_.show(other)["state"], "running");
  cluster_.berth({"cancel", many});
  cluster_.berth({"cancel", small});
  eventually("all are equal again", [&] { return read(score) == "1000\n"; });
}

TEST_P(MemoryCrowding, CachedFilesMakeRoomForAReservationAndCostNoJob) {
  // The file is read until the gate opens, since the host may drop it from the cache at any time.
  const std::string gate = cluster_.file("gate");
  const std::string reader = start(
      0, {},
      fmt::format("dd if=/dev/zero of=cached bs=1M count=300 conv=fsync status=none; echo ready; "
                  "until [ -e {} ]; do cat cached >/dev/null; sleep 0.2; done; sleep 600",
                  gate));
  if (unreserved().use().shared > 100 * kMiB) GTEST_SKIP() << "needs a folder on a disk";
  eventually("the file is cached", [&] { return unreserved().charged() > 250 * kMiB; });
  write(gate, "");
  const std::string reserved = start(kDaemon, {"--memory", "400M"}, hold(340));
  await_limit(64);
  for (const auto& job : {reader, reserved}) EXPECT_EQ(cluster_.show(job)["state"], "running");
  EXPECT_EQ(cluster_.must({"run", "--cpu", "0.2", "--", "echo", "small"}), "small\n");
}

TEST_P(MemoryCrowding, LockedFilesMakeRoomForAReservationLikeOtherMemory) {
  // Root may lock memory whatever the limit of this test's host.
  const std::string locker = start(0, {}, R"(truncate -s 200M locked; exec python3 -c '
import mmap, os, time
MAP_LOCKED = 0x2000
held = mmap.mmap(os.open("locked", os.O_RDONLY), 0, mmap.MAP_SHARED | MAP_LOCKED, mmap.PROT_READ)
print("ready", flush=True)
time.sleep(600)')");
  const std::string reserved = start(kDaemon, {"--memory", "350M"}, hold(300));
  EXPECT_THAT(reason_of_failure(locker), HasSubstr("to make room for a reservation"));
  EXPECT_EQ(cluster_.show(reserved)["state"], "running");
}

TEST_P(MemoryCrowding, AKillBelowAJobsLimitDoesNotNameThatLimitAsItsCause) {
  shrink_host_to(100);
  const Ran ran = cluster_.berth({"run", "--memory", "300M", "--", cluster_.probe(), "hog", "200"});
  EXPECT_THAT(ran.err, HasSubstr("when the host ran out, below its limit of 300M"));
}

TEST_P(MemoryCrowding, SharedMemoryThatAJobHasLeftCostsNoOtherItsReservation) {
  cluster_.configure("node-1", "shared_memory", "host");
  cluster_.configure("node-1", "memory", "200M");
  cluster_.must(Words{"run"} + shell("head -c 120M /dev/zero >" + shared_file_));
  const Ran reserved = cluster_.berth(
      {"run", "--memory", "200M", "--", "python3", "-c", "print(len(b'x' * (150 << 20)) >> 20)"});
  EXPECT_EQ(reserved.out, "150\n") << reserved.err;
}

/// Each fills 200 MiB that outlast the process.
const Words kWaysToShare{
    "head -c 200M /dev/zero >/dev/shm/file",
    "python3 -c 'import ctypes as c; l = c.CDLL(None); l.shmat.restype = c.c_void_p; "
    "c.memset(l.shmat(l.shmget(0, 200 << 20, 0o1600), None, 0), 1, 200 << 20)'"};

TEST_P(MemoryCrowding, SharedMemoryGoesWithItsJob) {
  const auto layout = native::Cgroups::look_at(cluster_.file("node-1")).value().layout();
  const native::MemoryCgroup all(layout, layout.memory_parent());
  for (const auto& fill : kWaysToShare) {
    const std::string job = start(kNobody, {"--memory", "300M"}, fill + "; echo ready; sleep 600");
    eventually("it is counted", [&] { return all.use().shared > 190 * kMiB; });
    cluster_.must({"cancel", "--kill", job});
    eventually("it is free", [&] { return all.use().shared < 10 * kMiB; });
  }
}

TEST_P(MemoryCrowding, SharedMemoryGivesWayBeforeAReservationNeedsIt) {
  shrink_host_to(400);
  const std::string modest = start(kBin, {}, "head -c 10M /dev/zero >/dev/shm/a; " + hold(1));
  for (const auto& fill : kWaysToShare) {
    const std::string hoarder = start(kNobody, {}, fill + "; echo ready; sleep 600");
    const std::string gate = cluster_.file("gate-" + hoarder);
    const std::string reserved =
        start(kDaemon, {"--memory", "300M"}, "echo ready; " + take(260, "grown", gate));
    EXPECT_THAT(reason_of_failure(hoarder), HasSubstr("its job's shared memory"));
    await_shared_below(20);
    {
      const Paused node(cluster_.pid_of("node-1"));
      write(gate, "");
      await_output(reserved, "grown");
    }
    EXPECT_EQ(cluster_.show(modest)["state"], "running");
    cluster_.must({"cancel", "--kill", reserved});
    cluster_.await(reserved, "cancelled");
  }
}

TEST_P(MemoryCrowding, WhatFinishedTasksHaveLeftCountsAgainstTheirJob) {
  shrink_host_to(400);
  const std::string within =
      start(kBin, {"--memory", "90M"}, "head -c 80M /dev/zero >/dev/shm/a; echo ready; sleep 600");
  // One task stays and keeps the files of the others, each of which is within its limit.
  const std::string array =
      lines_of(must_run(cluster_.cli(kNobody) +
                        Words{"submit", "--array", "0-4", "--max-running", "2", "--cpu", "0.2",
                              "--memory", "50M"} +
                        shell("[ $BERTH_TASK_INDEX = 0 ] && exec sleep 600; "
                              "head -c 30M /dev/zero >/dev/shm/$BERTH_TASK_INDEX")))
          .at(0);
  eventually("the others have ended", [&] {
    return std::ranges::count(cluster_.show(array)["tasks"], "succeeded",
                              [](const Json& task) { return task["state"]; }) == 4;
  });
  const std::string gate = cluster_.file("gate");
  const std::string reserved =
      start(kDaemon, {"--memory", "250M"}, "echo ready; " + take(220, "grown", gate));
  EXPECT_THAT(reason_of_failure(array), HasSubstr("its job's shared memory"));
  await_shared_below(90);
  write(gate, "");
  await_output(reserved, "grown");
  for (const auto& job : {within, reserved}) EXPECT_EQ(cluster_.show(job)["state"], "running");
}

BERTH_ON_EACH_BACKEND(MemoryCrowding);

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
  // The kernel counts all of a user's processes, so no other test may run as this one.
  const uid_t greedy = GetParam() == "v2" ? kMail : kNews;
  const std::string small = start(greedy, {}, spawn(20));
  const std::string large = start(greedy, {}, spawn(50));
  const Ran more = run(cluster_.cli(greedy) + Words{"run", "--cpu", "0.2"} + shell(spawn(10)));
  EXPECT_THAT(more.err, HasSubstr("fork")) << "one user gets three quarters";

  // So another user's forks succeed at once. When the two run short, the larger gives way.
  const std::string other = start(kDaemon, {}, spawn(24));
  EXPECT_THAT(reason_of_failure(large), HasSubstr("short of process ids"));
  EXPECT_EQ(cluster_.show(small)["state"], "running");
  EXPECT_EQ(cluster_.show(other)["state"], "running");
}

TEST_P(Crowding, TwoUsersTogetherCannotMakeAnothersForkFail) {
  const std::string parent = parent_for("pids");
  if (parent.empty()) GTEST_SKIP() << "needs the pids controller";
  ASSERT_TRUE(native::write_setting(parent + "/pids.max", "120"));
  // Once the gate opens it forks until it has enough or is refused, and says how far it got.
  const auto forker = [&](int wanted, const std::string& gate) {
    return fmt::format(R"(exec python3 -c '
import os, time
print("ready", flush=True)
while not os.path.exists("{}"): time.sleep(0.05)
try:
    for _ in range({}):
        if os.fork() == 0: time.sleep(600)
    print("done: all", flush=True)
except OSError: print("done: refused", flush=True)
time.sleep(600)')",
                       cluster_.file(gate), wanted);
  };
  const auto outcome_of = [&](const std::string& job) {
    const std::string file = cluster_.file(fmt::format("node-1/containers/{}.0.0.1/stdout", job));
    eventually("it is done", [&] { return contains(read(file), "done"); });
    return lines_of(read(file)).back();
  };
  // RLIMIT_NPROC counts all of a user's processes, so these are users that few tests run as.
  const uid_t first = GetParam() == "v2" ? kGames : kGames + 1;
  const std::string modest = start(0, {}, forker(18, "late"));
  const Words greedy{start(first, {}, forker(200, "early")), start(kBin, {}, forker(200, "early"))};
  {
    // The kernel has to hold the line by itself.
    const Paused node(cluster_.pid_of("node-1"));
    write(cluster_.file("early"), "");
    for (const auto& job : greedy) EXPECT_EQ(outcome_of(job), "done: refused");
    write(cluster_.file("late"), "");
    EXPECT_EQ(outcome_of(modest), "done: all");
  }
  // So it is for a user who comes only now.
  EXPECT_EQ(outcome_of(start(kGames + 2, {}, forker(10, "late"))), "done: all");
  EXPECT_EQ(cluster_.show(modest)["state"], "running");
}

TEST_P(Crowding, AFolderThatIsUsedAgainCarriesNoReasonOver) {
  const std::string job = cluster_.submit({"--", "sleep", "600"});
  const pid_t pid = cluster_.await(job, "running")["pid"];
  native::ContainerFolders(cluster_.file("node-1")).mark("1.0.0.1", native::kShortOfMemoryFile);
  ::kill(pid, SIGKILL);
  EXPECT_THAT(reason_of_failure(job), HasSubstr("out of memory"));
  eventually("it is retired", [&] { return !exists(cluster_.file("node-1/containers/1.0.0.1")); });
  EXPECT_EQ(reason_of_failure(cluster_.submit({"--", "false"})), "exited with code 1");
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
