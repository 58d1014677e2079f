// Daemons that crash in the middle of their work.

#include <fmt/format.h>
#include <sys/file.h>

#include <csignal>
#include <set>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::SizeIs;

/// A job that notes its start, and fails with 99 if another job is on its device.
const char* const kExclusiveJob =
    "echo $BERTH_JOB_ID.$BERTH_TASK_INDEX >> starts; mkdir held-$CUDA_VISIBLE_DEVICES || exit 99; "
    "flock -s gate true; rmdir held-$CUDA_VISIBLE_DEVICES";

/// A living child with this program name, or 0.
pid_t child_of(pid_t parent, const std::string& name) {
  for (const auto& entry : native::list_folder("/proc")) {
    if (read(fmt::format("/proc/{}/comm", entry)) != name + '\n') continue;
    const pid_t pid = std::stoi(entry);
    const auto info = native::process_info(pid);
    if (info && info->parent == parent && !info->ended) return pid;
  }
  return 0;
}

struct CrashPoint {
  std::string daemon;
  std::string step;
  bool after_exit = false;  // The step comes only once a job has ended.
};

class CrashAtEachStep : public ::testing::TestWithParam<CrashPoint> {};

INSTANTIATE_TEST_SUITE_P(Of, CrashAtEachStep,
                         ::testing::Values(CrashPoint{"node-1", "launch-received"},
                                           CrashPoint{"node-1", "container-stored"},
                                           CrashPoint{"node-1", "folder-made"},
                                           CrashPoint{"node-1", "cgroup-made"},
                                           CrashPoint{"node-1", "rules-applied"},
                                           CrashPoint{"node-1", "shim-started"},
                                           CrashPoint{"node-1", "cgroup-removed", true},
                                           CrashPoint{"node-1", "result-stored", true},
                                           CrashPoint{"node-1", "record-erased", true},
                                           CrashPoint{"scheduler", "job-stored"},
                                           CrashPoint{"scheduler", "assignment-stored"},
                                           CrashPoint{"scheduler", "result-stored", true}),
                         [](const auto& tested) {
                           std::string name = tested.param.daemon + '_' + tested.param.step;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST_P(CrashAtEachStep, NoDeviceHasTwoOwnersAndNoTaskStartsTwice) {
  const auto& [daemon, step, after_exit] = GetParam();
  const Cluster cluster;
  cluster.up({"--demo-gpus", "4", "--cpus", "16"});
  write(cluster.file("gate"), "");
  auto gate = native::open_file(cluster.file("gate"), O_RDONLY).value_or(Fd());
  ASSERT_EQ(::flock(gate.get(), LOCK_EX), 0);

  cluster.kill(daemon);
  Background doomed({"env", "BERTH_CRASH_AT=" + step,
                     cluster.file(daemon == "scheduler" ? "bin/berth-scheduler" : "bin/berth-node"),
                     "--config", cluster.file(daemon + ".yaml")});
  eventually("the node is online",
             [&] { return cluster.berth({"nodes"}).out.find("online") != std::string::npos; });
  Background submit(cluster.cli() + Words{"submit", "--gpu", "1", "--array", "0-11", "--", "sh",
                                          "-c", kExclusiveJob});
  if (after_exit) gate = Fd();
  ASSERT_EQ(doomed.wait(), 128 + SIGKILL) << doomed.err();
  cluster.up();

  ASSERT_EQ(submit.wait(), 0) << submit.err();
  EXPECT_EQ(submit.out(), "1\n");
  if (!after_exit) {
    eventually("every device is taken",
               [&] { return cluster.show("1")["task_counts"]["running"] == 4; });
    for (const auto& device : cluster.json({"devices"})) EXPECT_THAT(device["owners"], SizeIs(1));
    const Json job = cluster.show("1");
    for (const auto& task : job["tasks"]) {
      if (task["cgroup"].is_null()) continue;
      EXPECT_EQ(cluster.openable_in(task["cgroup"]),
                Words{task["devices"][0]["id"].get<std::string>()});
    }
    gate = Fd();
  }
  EXPECT_EQ(cluster.berth({"wait", "1"}).exit_code, 0);
  const Words starts = lines_of(read(cluster.file("starts")));
  EXPECT_THAT(starts, SizeIs(12));
  EXPECT_THAT(std::set(starts.begin(), starts.end()), SizeIs(12));
  EXPECT_THAT(cluster.json({"jobs"}), SizeIs(1));
  eventually("no container folder is left",
             [&] { return native::list_folder(cluster.file("node-1/containers")).empty(); });
}

TEST(Crash, AnAcknowledgedJobExistsAndNoIdIsIssuedTwice) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  std::set<std::string> ids;
  for (int round = 0; round < 10; ++round) {
    const std::string name = fmt::format("round-{}", round);
    const std::string id = cluster.submit({"--name", name, "--", "true"});
    cluster.kill("scheduler");
    cluster.up();
    EXPECT_TRUE(ids.insert(id).second);
    EXPECT_EQ(cluster.show(id)["name"], name);
    cluster.await(id, "succeeded");
  }
}

TEST(Crash, RunLosesAndRepeatsNoOutput) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  Background running(
      cluster.cli() +
      Words{"run", "--gpu", "1", "--", "sh", "-c",
            "for part in 0 1 2 3; do mkfifo gate-$part; seq ${part}00001 $((part + 1))00000; "
            "echo part $part >&2; read x < gate-$part; done; exit 3"});
  const std::vector<Words> victims{
      {"node-1"}, {"scheduler"}, {"node-1", "scheduler"}, {"scheduler"}};
  for (std::size_t part = 0; part < victims.size(); ++part) {
    eventually("output has begun", [&] {
      return running.out().find(fmt::format("\n{}\n", (part * 100'000) + 2)) != std::string::npos;
    });
    for (const auto& daemon : victims[part]) cluster.kill(daemon);
    cluster.release(std::to_string(part), 0);
    cluster.up();
  }
  EXPECT_EQ(running.wait(), 3);
  EXPECT_TRUE(running.out() == run({"seq", "400000"}).out);
  EXPECT_EQ(running.err(), "part 0\npart 1\npart 2\npart 3\n");
}

TEST(Crash, AKilledPluginIsRestartedAndChangesNothing) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "2"});
  const std::string job = cluster.submit_held({"--gpu", "1"});
  const Json task = cluster.await(job, "running");
  const auto plugin = [&] { return child_of(cluster.pid_of("node-1"), "berth-node"); };
  const pid_t first = plugin();
  ASSERT_NE(first, 0);
  kill_and_wait(first);
  EXPECT_EQ(cluster.must({"run", "--gpu", "1", "--", "printenv", "CUDA_VISIBLE_DEVICES"}),
            "gpu1\n");
  eventually("the plugin is back",
             [&] { return cluster.log_of("node-1").find("works again") != std::string::npos; });
  EXPECT_EQ(cluster.show(job)["tasks"][0], task);

  const pid_t second = plugin();
  cluster.kill("node-1");
  eventually("the plugin has ended with its node", [&] { return !is_alive(second); });
}

TEST(Crash, TheProcessThatForksShimsIsReplacedWhenKilled) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  const pid_t launcher = child_of(cluster.pid_of("node-1"), "berth-shim");
  ASSERT_NE(launcher, 0);
  kill_and_wait(launcher);
  EXPECT_EQ(cluster.must({"run", "--gpu", "1", "--", "echo", "ran"}), "ran\n");
}

TEST(Crash, ThousandsOfSharesLeaveTheCardWhole) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1", "--cpus", "16"});
  Words jobs;
  for (int round = 0; round < 10; ++round) {
    for (const char* share : {"0.7", "0.3", "0.1"})
      jobs.push_back(cluster.submit({"--gpu", share, "--array", "1-100", "--", "true"}));
  }
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    ASSERT_EQ(cluster.berth({"wait", jobs[i]}).exit_code, 0);
    if (i % 3 != 0) continue;
    cluster.kill(i % 2 == 0 ? "scheduler" : "node-1");
    cluster.up();
  }
  EXPECT_EQ(cluster.device("gpu0")["free"], 1);
  EXPECT_EQ(cluster.must({"run", "--gpu", "1", "--", "printenv", "BERTH_RESOURCES"}),
            R"({"gpu":{"addresses":["gpu0"],"ids":["gpu0"],"share":1.0}})"
            "\n");
}

}  // namespace
}  // namespace berth::test
