// A node's prolog, epilog and health check, as real programs under real daemons.

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::ElementsAre;
using ::testing::Not;

class NodeScripts : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "2", "--cpus", "4"}); }

  /// The script runs in the cluster's folder.
  void put_script(const std::string& name, const std::string& body) const {
    write(cluster_.file("draft"), fmt::format("#!/bin/sh\ncd {}\n{}\n", cluster_.file(""), body));
    ::chmod(cluster_.file("draft").c_str(), 0755);
    std::filesystem::rename(cluster_.file("draft"), cluster_.file(name));
  }

  void configure(const std::string& name, const std::string& body) const {
    put_script(name, body);
    cluster_.configure("node-1", name, name);
  }

  void await_listing(const std::string& words) const {
    eventually("the nodes' listing has: " + words,
               [&] { return contains(cluster_.must({"nodes"}), words); });
  }

  [[nodiscard]] Words trace() const { return lines_of(read(cluster_.file("trace"))); }

  void await_trace(std::size_t lines) const {
    eventually(fmt::format("the trace has {} lines", lines),
               [&] { return trace().size() >= lines; });
  }

  /// Keeps `flock -s gate` waiting until the result is closed.
  [[nodiscard]] Fd close_gate() const {
    auto gate = native::open_file(cluster_.file("gate"), O_RDONLY | O_CREAT, 0644).value_or(Fd());
    EXPECT_EQ(::flock(gate.get(), LOCK_EX), 0);
    return gate;
  }

  Cluster cluster_;
};

TEST_F(NodeScripts, RunAroundAJobsTasksWithOnlyTheDocumentedVariables) {
  const std::string body =
      "echo $BERTH_SCRIPT $BERTH_NODE $BERTH_JOB_ID $BERTH_USER >> trace; "
      "env | cut -d= -f1 | grep -v PWD | sort | xargs > variables";
  configure("prolog", body);
  configure("epilog", body);
  const std::string job = cluster_.submit(
      {"--gpu", "1", "--env", "SECRET=1", "--", "sh", "-c", "echo task >> trace; exit 3"});
  cluster_.await(job, "failed");
  const std::string about = fmt::format(" node-1 {} {}", job, lines_of(run({"id", "-un"}).out)[0]);
  EXPECT_THAT(trace(), ElementsAre("prolog" + about, "task", "epilog" + about));
  EXPECT_EQ(read(cluster_.file("variables")),
            "BERTH_JOB_ID BERTH_NODE BERTH_SCRIPT BERTH_USER PATH\n");
}

TEST_F(NodeScripts, AFailedPrologClosesTheNodeWithItsWordsAndTheJobRunsAfterAResume) {
  configure("prolog", "echo checking; echo '/scratch is not mounted' >&2; exit 4");
  const std::string job = cluster_.submit({"--gpu", "1", "--", "sh", "-c", "echo task >> trace"});
  const std::string words =
      "its prolog for job 1 exited with 4: checking / /scratch is not mounted";
  await_listing(words);
  eventually("the job waits for that", [&] {
    return contains(cluster_.must({"why", job}), "/scratch is not mounted");
  });

  EXPECT_THAT(cluster_.berth({"doctor", "--dir", "."}).out,
              HasSubstr("run 'berth resume node-1' if"));

  put_script("prolog", "true");
  cluster_.kill("node-1");
  cluster_.up();
  await_listing(words);
  EXPECT_EQ(cluster_.show(job)["state"], "pending");
  cluster_.must({"resume", "node-1"});
  cluster_.await(job, "succeeded");
  EXPECT_THAT(trace(), ElementsAre("task"));
}

TEST_F(NodeScripts, AnEpilogThatOverrunsIsKilledWithItsChildrenAndCostsTheJobNothing) {
  cluster_.configure("node-1", "epilog_timeout", "200ms");
  configure("epilog", "sleep 600 & echo $! > draft-pid; mv draft-pid child; wait");
  EXPECT_EQ(cluster_.berth({"run", "--", "true"}).exit_code, 0);
  await_listing("its epilog for job 1 did not finish in 200ms");
  // On a busy machine the limit may come before the child does.
  if (exists(cluster_.file("child")))
    eventually("its child ends",
               [&] { return !is_alive(std::stoi(read(cluster_.file("child")))); });
}

TEST_F(NodeScripts, AMissingScriptIsNamed) {
  cluster_.configure("node-1", "health_check", "absent");
  await_listing("its health check could not be run: cannot execute " + cluster_.file("absent"));
}

TEST_F(NodeScripts, AScriptWithArgumentsFailsTheCheckOfTheConfiguration) {
  write(cluster_.file("draft.yaml"), "health_check: /bin/true -t 60\n");
  expect_refusal(
      run({program("berth-node"), "--config", cluster_.file("draft.yaml"), "--check-config"}), 2,
      "a script takes no arguments");
}

TEST_F(NodeScripts, WhatAScriptLeavesRunningHoldsNothingUp) {
  const Fd gate = close_gate();
  configure("prolog", "flock -s gate true &");
  configure("epilog", "true");
  EXPECT_EQ(cluster_.berth({"run", "--", "true"}).exit_code, 0);
}

TEST_F(NodeScripts, AScriptThatOutlivesItsNodeManagerIsAwaitedAndThenRepeated) {
  const std::string body =
      "echo $BERTH_SCRIPT begins >> trace; flock -s gate true; "
      "echo $BERTH_SCRIPT ends >> trace";
  configure("prolog", body);
  configure("epilog", body);
  const auto restart_and_await = [&](const std::string& job, const std::string& words) {
    cluster_.kill("node-1");
    cluster_.up();
    eventually("the job waits for the " + words,
               [&] { return contains(cluster_.show(job).dump(), words); });
  };
  Fd gate = close_gate();
  const std::string job = cluster_.submit_held({});
  await_trace(1);
  restart_and_await(job, "prolog");
  gate = {};
  eventually("it starts", [&] { return exists(cluster_.file("starts")); });

  gate = close_gate();
  cluster_.release(job, 0);
  await_trace(5);
  restart_and_await(job, "epilog");
  gate = {};
  cluster_.await(job, "succeeded");
  EXPECT_THAT(trace(), ElementsAre("prolog begins", "prolog ends", "prolog begins", "prolog ends",
                                   "epilog begins", "epilog ends", "epilog begins", "epilog ends"));
  EXPECT_EQ(read(cluster_.file("starts")), job + ".1\n");
}

TEST_F(NodeScripts, AFailingHealthCheckKeepsNewWorkAwayUntilItPassesAndEndsNoJob) {
  cluster_.configure("node-1", "health_check_interval", "1s");
  configure("health_check", "! cat symptom 2>/dev/null");
  const std::string running = cluster_.submit_held({"--gpu", "1"});
  cluster_.await(running, "running");
  write(cluster_.file("symptom"), "fan 2 has stopped\n");
  await_listing("its health check exited with 1: fan 2 has stopped");
  const std::string waiting = cluster_.submit({"--", "true"});
  EXPECT_THAT(cluster_.must({"why", waiting}), HasSubstr("fan 2 has stopped"));
  cluster_.release(running, 0);
  cluster_.await(running, "succeeded");

  std::filesystem::remove(cluster_.file("symptom"));
  cluster_.await(waiting, "succeeded");
  EXPECT_THAT(cluster_.must({"nodes"}), Not(HasSubstr("fan 2")));
}

}  // namespace
}  // namespace berth::test
