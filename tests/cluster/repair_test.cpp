// `recover-inspect repair`, backups and restores, on real clusters.

#include <fmt/format.h>

#include "tests/cluster/inspecting.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

Ran repair(const std::string& folder, const Words& flags) {
  return inspect(Words{"repair", folder} + flags);
}

/// Returns what it printed.
std::string must_repair(const std::string& folder, const Words& flags) {
  const Ran ran = repair(folder, flags + Words{"--yes"});
  if (ran.exit_code != 0) throw std::runtime_error("the repair failed: " + ran.err);
  return ran.out;
}

void flip_byte(const std::string& file, std::size_t position) {
  std::string bytes = read(file);
  bytes.at(position) = static_cast<char>(~bytes.at(position));
  write(file, bytes);
}

class RepairNode : public OnEachBackend {
 protected:
  Json start_job() { return cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running"); }

  /// Leaves a job that runs with neither record nor manifest.
  Json start_unknown_owner() {
    Json task = start_job();
    cluster_.kill("node-1");
    kill_and_wait(parent_of(task["pid"]));
    fs::remove_all(node_ + "/store");
    fs::remove_all(node_ + "/containers");
    cluster_.up();
    EXPECT_EQ(cluster_.device("gpu1")["free"], 0);
    cluster_.kill("node-1");
    return task;
  }

  std::string node_ = cluster_.file("node-1");
};

BERTH_ON_EACH_BACKEND(RepairNode);

TEST_P(RepairNode, RefusesARunningDaemonThenShowsItsPlanAndOnlyThenPutsTheRulesBack) {
  const Json task = start_job();
  expect_refusal(repair(node_, {"--apply-rules", "--yes"}), 2,
                 fmt::format("kill {}", cluster_.pid_of("node-1")));
  cluster_.kill("node-1");
  EXPECT_EQ(must_repair(node_, {"--apply-rules"}), "There is nothing to repair.\n");
  remove_device_rules(task["cgroup"]);

  const std::string before = fingerprint(node_);
  const Ran shown = repair(node_, {"--apply-rules"});
  EXPECT_EQ(shown.exit_code, 1);
  EXPECT_THAT(shown.out, HasSubstr("put back the device rules of container 1.0.0.1"));
  EXPECT_EQ(fingerprint(node_), before);
  EXPECT_THAT(cluster_.openable_in(task["cgroup"]), SizeIs(8));

  must_repair(node_, {"--apply-rules"});
  EXPECT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre("gpu0"));
  EXPECT_THAT(findings({node_}), IsEmpty());
  EXPECT_EQ(report({node_ + "/before-repair-1"})["containers"][0]["container"], "1.0.0.1");
}

TEST_P(RepairNode, RebuildsADamagedStoreFromTheManifests) {
  start_job();
  const Json ending = start_job();
  cluster_.kill("node-1");
  const pid_t shim = parent_of(ending["pid"]);
  cluster_.release("2", 42);
  eventually("its shim has gone", [&] { return !is_alive(shim); });
  const std::string log = newest_log(node_ + "/store");
  flip_byte(log, 20);
  const std::string damaged = read(log);
  expect_refusal(repair(node_, {"--apply-rules"}), 2, "could open too much");

  EXPECT_THAT(must_repair(node_, {"--rebuild-store"}),
              HasSubstr("enter container 1.0.0.1 as owning gpu0"));
  EXPECT_EQ(read(newest_log(node_ + "/before-repair-1/store")), damaged);
  EXPECT_THAT(findings({node_}), IsEmpty());
  cluster_.up();
  EXPECT_EQ(cluster_.berth({"wait", "2"}).exit_code, 42);
  EXPECT_EQ(cluster_.device("gpu0")["owners"][0]["job"], 1);
  EXPECT_THAT(cluster_.json({"nodes"})[0]["warnings"].dump(), ::testing::Not(HasSubstr("damaged")));
}

TEST_P(RepairNode, ARebuildAsksTheKernelWhatAnUnknownOwnerCannotHave) {
  const Json task = start_unknown_owner();
  EXPECT_THAT(must_repair(node_, {"--rebuild-store"}),
              HasSubstr("the kernel denies it gpu1, gpu2"));
  cluster_.up();
  cluster_.must({"run", "--gpu", "7", "--", "true"});
  EXPECT_THAT(cluster_.device("gpu0")["reason"], HasSubstr("no record of its devices"));
  EXPECT_TRUE(is_alive(task["pid"]));
}

TEST_P(RepairNode, ReleasesOnlyADeviceThatTheUnknownOwnerCannotOpen) {
  start_unknown_owner();
  expect_refusal(repair(node_, {"--release", "gpu0", "--yes"}), 2,
                 "container 1.0.0.1 can open gpu0");
  expect_refusal(repair(node_, {"--release", "gpu9", "--yes"}), 2, "knows no device gpu9");
  must_repair(node_, {"--release", "gpu5"});
  expect_refusal(repair(node_, {"--release", "gpu5", "--yes"}), 2, "no container withholds gpu5");
  cluster_.up();
  EXPECT_EQ(cluster_.must(Words{"run", "--gpu", "1", "--", cluster_.probe(), "open"} +
                          cluster_.device_files()),
            "gpu5\n");
  EXPECT_EQ(cluster_.device("gpu1")["free"], 0);
}

class Restore : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "2"}); }

  std::string start_job() {
    std::string job = cluster_.submit_held({"--gpu", "1", "--name", "train"});
    eventually("it has started",
               [&] { return contains(read(cluster_.file("starts")), job + ".1\n"); });
    return job;
  }

  void lose_scheduler() {
    cluster_.kill("scheduler");
    fs::remove_all(scheduler_);
  }

  std::uint64_t new_id() { return std::stoull(cluster_.submit({"--cpu", "0.01", "--", "true"})); }

  Cluster cluster_;
  std::string scheduler_ = cluster_.file("scheduler");
  std::string backup_ = cluster_.file("backup");
};

TEST_F(Restore, AdoptsWhatRunsHoldsWhatMayHaveRunAndReusesNoId) {
  cluster_.must({"run", "--", "true"});
  const std::string lasting = start_job();
  const std::string ends_later = start_job();
  const std::string runs_later =
      cluster_.submit({"--gpu", "1", "--", "sh", "-c", "echo ran >> reruns"});
  cluster_.must({"backup", "backup"});
  cluster_.release(ends_later, 0);
  cluster_.await(runs_later, "succeeded");
  const std::string newer = start_job();
  const std::string forgotten = cluster_.submit({"--gpu", "2", "--", "true"});
  const Json pid = cluster_.await(newer, "running")["pid"];

  lose_scheduler();
  EXPECT_THAT(must_repair(scheduler_, {"--restore", backup_}),
              HasSubstr("unless a node reports them: 2, 3, 4"));
  cluster_.up();
  EXPECT_EQ(cluster_.show("1")["state"], "succeeded");
  EXPECT_EQ(cluster_.show(lasting)["held"], false);
  EXPECT_EQ(cluster_.await(newer, "running")["pid"], pid);
  EXPECT_EQ(cluster_.show(newer)["name"], "train");
  EXPECT_THAT(cluster_.berth({"show", forgotten}).err, HasSubstr("there is no job"));
  cluster_.release(lasting, 7);
  cluster_.release(newer, 8);
  EXPECT_EQ(cluster_.berth({"wait", lasting}).exit_code, 7);
  EXPECT_EQ(cluster_.berth({"wait", newer}).exit_code, 8);

  // With both devices free, a later job overtakes the held ones.
  const std::string later = cluster_.submit({"--gpu", "2", "--", "true"});
  EXPECT_GT(std::stoull(later), std::stoull(forgotten));
  cluster_.await(later, "succeeded");
  for (const auto& job : {ends_later, runs_later}) {
    EXPECT_THAT(cluster_.must({"why", job}),
                HasSubstr("may have run since; an admin can start it with 'berth release " + job));
  }
  EXPECT_EQ(read(cluster_.file("reruns")), "ran\n");
  cluster_.must({"cancel", ends_later});
  cluster_.must({"release", "--all"});
  cluster_.await(runs_later, "succeeded");
  EXPECT_EQ(read(cluster_.file("reruns")), "ran\nran\n");
  EXPECT_THAT(lines_of(read(cluster_.file("starts"))), UnorderedElementsAre("2.1", "3.1", "5.1"));
}

TEST_F(Restore, OfOneBackupTwiceGivesNewIdsEachTime) {
  cluster_.must({"backup", "backup"});
  std::uint64_t highest = new_id();
  for (int round = 0; round < 2; ++round) {
    lose_scheduler();
    must_repair(scheduler_, {"--restore", backup_});
    cluster_.up();
    const auto id = new_id();
    EXPECT_GT(id, highest);
    highest = id;
  }
}

TEST_F(Restore, ABackupIsNeverOverwrittenStartedFromOrPutInAnotherCluster) {
  cluster_.must({"backup", "backup"});
  expect_refusal(cluster_.berth({"backup", "backup"}), 1, "a backup overwrites nothing");
  EXPECT_THAT(findings({backup_}), IsEmpty());
  expect_refusal(cluster_.berth({"backup", "scheduler/store/x"}), 1, "inside the store");
  expect_refusal(repair(backup_, {"--restore", scheduler_, "--yes"}), 2, "is a backup");
  write(cluster_.file("from-backup.yaml"), "state_dir: backup\nsocket: other.sock\n");
  expect_refusal(run({program("berth-scheduler"), "--config", cluster_.file("from-backup.yaml")}),
                 1, "it is a backup");

  const Cluster other;
  other.up({"--demo-gpus", "1"});
  other.must({"run", "--", "true"});
  other.kill("scheduler");
  expect_refusal(repair(other.file("scheduler"), {"--restore", backup_, "--yes"}), 2,
                 "not of cluster");
  other.kill("node-1");
  expect_refusal(repair(other.file("node-1"), {"--restore", backup_}), 2, "is a node's folder");
  expect_refusal(repair(other.file("scheduler"), {"--rebuild-store"}), 2, "is not a node's folder");
  expect_refusal(repair(other.file("bin"), {"--restore", backup_}), 2, "is not a state folder");
}

TEST_F(Restore, ReplacesTheEmptyClusterThatAStartWithoutTheStateFolderBegan) {
  const std::string job = start_job();
  cluster_.must({"backup", "backup"});
  lose_scheduler();
  {
    const Background empty(
        {program("berth-scheduler"), "--config", cluster_.file("scheduler.yaml")});
    eventually("the node is refused", [&] {
      return contains(cluster_.log_of("node-1"), "If the scheduler has lost its store");
    });
  }
  must_repair(scheduler_, {"--restore", backup_});
  eventually("the node has joined", [&] {
    return cluster_.berth({"up", "--dir", "."}).exit_code == 0;
  });
  cluster_.await(job, "running");
}

TEST_F(Restore, TheNodesShunTheSchedulerThatWasReplaced) {
  cluster_.must({"backup", "backup"});
  cluster_.kill("scheduler");
  must_repair(scheduler_, {"--restore", backup_});
  cluster_.up();
  cluster_.must({"run", "--", "true"});
  cluster_.kill("scheduler");
  write(cluster_.file("old.yaml"), "state_dir: scheduler/before-repair-1\nsocket: berth.sock\n");
  const Background old({program("berth-scheduler"), "--config", cluster_.file("old.yaml")});
  eventually("the node is refused", [&] {
    return contains(cluster_.log_of("node-1"), "the cluster has been restored since");
  });
}

TEST_F(Restore, ASalvageKeepsWhatIsReadableAndListsWhatIsLost) {
  const std::string lasting = start_job();
  // Damage costs a whole block of the log, and each of these jobs is larger than one.
  for (int i = 0; i < 5; ++i)
    cluster_.must({"run", "-e", "PAD=" + std::string(70'000, 'x'), "--", "true"});
  cluster_.kill("scheduler");
  EXPECT_EQ(must_repair(scheduler_, {"--salvage"}), "There is nothing to repair.\n");
  const std::string log = newest_log(scheduler_ + "/store");
  flip_byte(log, fs::file_size(log) / 2);
  EXPECT_THAT(inspect({scheduler_}).out, HasSubstr("--salvage"));

  EXPECT_THAT(must_repair(scheduler_, {"--salvage"}), HasSubstr("job 4: no record"));
  EXPECT_THAT(findings({scheduler_}), IsEmpty());
  cluster_.up();
  for (const char* job : {"2", "3", "5", "6"}) EXPECT_EQ(cluster_.show(job)["state"], "succeeded");
  cluster_.release(lasting, 9);
  EXPECT_EQ(cluster_.berth({"wait", lasting}).exit_code, 9);
  EXPECT_GT(new_id(), 6U);
}

TEST_F(Restore, WithNothingLeftTheClusterIdIsEnoughToAdoptTheRunningJobs) {
  const std::string job = start_job();
  cluster_.kill("scheduler");
  fs::remove_all(scheduler_ + "/store");
  EXPECT_THAT(repair(scheduler_, {"--salvage"}).out, HasSubstr("write a new store"));
  fs::remove(scheduler_ + "/cluster-id");
  expect_refusal(repair(scheduler_, {"--salvage", "--yes"}), 2, "--cluster-id");
  must_repair(scheduler_,
              {"--salvage", "--cluster-id", report({cluster_.file("node-1")})["cluster"]});
  cluster_.up();
  cluster_.release(job, 5);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 5);
}

}  // namespace
}  // namespace berth::test
