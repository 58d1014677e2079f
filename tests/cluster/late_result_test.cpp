// What the scheduler has to know after its time: a result that comes after `lost_after`, the
// outcome of a job that has left the history, and the body of an earlier request.

#include <csignal>
#include <filesystem>

#include "tests/checkout.hpp"
#include "tests/cluster/inspecting.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;

class LateResult : public ::testing::Test {
 protected:
  void SetUp() override {
    cluster_.up({"--demo-gpus", "1"});
    cluster_.configure("scheduler", "lost_after", "2s");
  }

  /// Returns the pid of its task.
  pid_t lose(const std::string& job) const {
    const pid_t pid = cluster_.await(job, "running")["pid"];
    cluster_.kill("node-1");
    eventually("it is given up", [&] { return cluster_.show(job)["state"] != "running"; });
    return pid;
  }

  void await_state(const std::string& job, const std::string& state) const {
    eventually("the job is " + state, [&] { return cluster_.show(job)["state"] == state; });
  }

  Cluster cluster_;
};

TEST_F(LateResult, AJobThatEndedMeanwhileGetsItsExitCodeAlsoThroughACrash) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const pid_t pid = lose(job);
  EXPECT_EQ(cluster_.show(job)["state"], "lost");
  cluster_.release(job, 42);
  eventually("it has ended", [&] { return !is_alive(pid); });
  cluster_.kill("scheduler");
  Background doomed({"env", "BERTH_CRASH_AT=result-stored", cluster_.file("bin/berth-scheduler"),
                     "--config", cluster_.file("scheduler.yaml")});
  eventually("it answers", [&] { return cluster_.berth({"nodes"}).exit_code == 0; });
  {
    const Background node(
        {cluster_.file("bin/berth-node"), "--config", cluster_.file("node-1.yaml")});
    EXPECT_EQ(doomed.wait(), 128 + SIGKILL);
  }
  cluster_.up();
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 42);
  EXPECT_THAT(cluster_.must({"events", job}), HasSubstr("counts again"));
  EXPECT_EQ(cluster_.json({"jobs", "--all"}).size(), 1U);
}

TEST_F(LateResult, AJobThatStillRunsIsAdoptedAndThoseAfterItRun) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const std::string next = cluster_.submit({"--after-ok", job, "--", "true"});
  const pid_t pid = lose(job);
  EXPECT_THAT(cluster_.must({"why", next}), HasSubstr("may yet succeed"));
  const Words folders{cluster_.file("scheduler"), "--compare", cluster_.file("node-1")};
  EXPECT_THAT(inspect(folders).out, HasSubstr("it is adopted"));
  cluster_.up();
  await_state(job, "running");
  EXPECT_TRUE(is_alive(pid));
  const Ran inspected = inspect(folders);
  EXPECT_EQ(inspected.exit_code, 0) << inspected.out;
  EXPECT_EQ(cluster_.device("gpu0")["free"], 0);

  cluster_.kill("scheduler");
  cluster_.up();
  cluster_.release(job, 0);
  EXPECT_EQ(cluster_.berth({"wait", next}).exit_code, 0);
  EXPECT_EQ(read(cluster_.file("starts")), job + ".1\n");
}

TEST_F(LateResult, ALostJobThatIsCancelledIsKilledWhenItsNodeReturns) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const pid_t pid = lose(job);
  EXPECT_THAT(cluster_.berth({"cancel", job}).err, HasSubstr("will not come back"));
  cluster_.kill("scheduler");
  cluster_.up();
  eventually("it is killed", [&] { return !is_alive(pid); });
  EXPECT_EQ(cluster_.show(job)["state"], "lost");
}

TEST_F(LateResult, ARetryThatHasNotStartedIsNotMade) {
  const std::string job = cluster_.submit_held({"--gpu", "1", "--retries", "1"});
  lose(job);
  cluster_.release(job, 0);
  cluster_.up();
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 0);
  EXPECT_EQ(read(cluster_.file("starts")), job + ".1\n");
}

TEST_F(LateResult, AnAdoptedJobOutlastsTheTrimmingOfTheHistory) {
  cluster_.configure("scheduler", "history_jobs", "2");
  const std::string job = cluster_.submit_held({});
  lose(job);
  cluster_.up();
  await_state(job, "running");
  for (int i = 0; i < 4; ++i) cluster_.must({"run", "--", "true"});
  cluster_.kill("scheduler");
  cluster_.up();
  cluster_.release(job, 7);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 7);
}

/// Ends jobs until this one has left the history.
void push_out(const Cluster& cluster, const std::string& job) {
  eventually("it has left the history", [&] {
    cluster.must({"cancel", cluster.submit({"--hold", "--", "true"})});
    return cluster.berth({"show", job}).exit_code != 0;
  });
}

TEST(OldOutcome, AJobMayComeAfterOneThatHasLeftTheHistory) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  cluster.configure("scheduler", "history_jobs", "2");
  cluster.must({"run", "--", "true"});
  cluster.berth({"run", "--", "false"});
  push_out(cluster, "2");
  cluster.kill("scheduler");
  cluster.up();
  EXPECT_EQ(cluster.must({"run", "--after-ok", "1", "--", "echo", "ran"}), "ran\n");
  const std::string doomed = cluster.submit({"--after-ok", "2", "--", "true"});
  cluster.await(doomed, "cancelled");
  EXPECT_THAT(cluster.show(doomed)["reason"], HasSubstr("job 2, which failed"));
}

TEST(OldOutcome, AStoreOfFormat2GetsThoseOfItsHistory) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "2"});
  cluster.must({"down", "--dir", "."});
  fs::remove_all(cluster.file("scheduler/store"));
  fs::copy(in_checkout("tests/fixtures/format-2/scheduler"), cluster.file("scheduler/store"));
  write(cluster.file("scheduler.yaml"), read(cluster.file("scheduler.yaml")) + "history_jobs: 2\n");
  const Background scheduler(
      {cluster.file("bin/berth-scheduler"), "--config", cluster.file("scheduler.yaml")});
  eventually("it answers", [&] { return cluster.berth({"nodes"}).exit_code == 0; });
  push_out(cluster, "1");
  const std::string job = cluster.submit({"--after-ok", "1", "--", "true"});
  eventually("it waits only for a node", [&] {
    return !contains(cluster.must({"why", job}), "job 1");
  });
  EXPECT_EQ(cluster.show(job)["state"], "pending");
}

TEST(RequestKey, AnotherBodyIsRefusedOverHttpAlsoAfterARestart) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  const std::string link = lines_of(cluster.must({"token", "--url"})).at(0);
  const auto post = [&](const std::string& command) {
    return run({"curl", "-sS", "--noproxy", "*", "-w", " %{http_code}", "-H",
                "Authorization: Bearer " + link.substr(link.find("token=") + 6), "-H",
                "Idempotency-Key: k1", "-d", Json{{"command", command}}.dump(),
                link.substr(0, link.find("/#")) + "/api/v1/jobs"})
        .out;
  };
  const std::string first = post("echo one");
  EXPECT_THAT(first, ::testing::EndsWith(" 201"));
  cluster.kill("scheduler");
  cluster.up();
  EXPECT_THAT(post("echo two"),
              ::testing::AllOf(HasSubstr("another request"), ::testing::EndsWith(" 400")));
  EXPECT_EQ(post("echo one"), first);
}

}  // namespace
}  // namespace berth::test
