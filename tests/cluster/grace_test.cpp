// What a job's programs get to do between the order to stop and their end.

#include <sys/stat.h>

#include <csignal>

#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

using ::testing::Not;

/// Answers SIGTERM as a training program does: it finishes its step, for which it needs its worker,
/// says so and saves. The worker does not handle the signal.
const char* const kTrainer = R"(#!/usr/bin/perl
$| = 1;
$SIG{TERM} = "DEFAULT";
my $worker = fork or exec "sleep", "600";
my $told = 0;
$SIG{TERM} = sub { $told++ };
print "ready\n";
open my $ready, ">", "ready.new"; print $ready $$; close $ready; rename "ready.new", "ready";
select undef, undef, undef, 0.02 until $told;
select undef, undef, undef, 0.5;
print "saving\n";
exit 1 if waitpid($worker, 1) != 0;
open my $saved, ">", "saved"; print $saved $told;
)";

class Grace : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    write(cluster_.file("train"), kTrainer);
    ::chmod(cluster_.file("train").c_str(), 0755);
    cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
    if (GetParam() == "off") cluster_.configure("node-1", "isolation", "off");
  }

  pid_t await_trainer() const {
    eventually("the trainer is ready", [&] { return exists(cluster_.file("ready")); });
    return std::stoi(read(cluster_.file("ready")));
  }

  /// It must have had the signal once, and nothing may have been killed.
  void expect_saved(const std::string& job, const std::string& state) const {
    const std::string reason = cluster_.await(job, state)["reason"];
    EXPECT_EQ(read(cluster_.file("saved")), "1");
    EXPECT_THAT(reason, Not(HasSubstr("had to be killed")));
    for (const char* file : {"ready", "saved"}) ::unlink(cluster_.file(file).c_str());
  }

  Cluster cluster_;
};

INSTANTIATE_TEST_SUITE_P(Isolation, Grace, ::testing::Values("auto", "off"),
                         [](const auto& tested) { return tested.param; });

TEST_P(Grace, AProgramSavesBehindAnyWrapper) {
  for (const char* script :
       {"./train; touch went-on", "bash -c './train; true'; touch went-on", "setsid ./train & wait",
        "trap '' TERM; ./train", "./train | cat | cat",
        "exec > >(tee log) 2>&1; ./train; touch went-on", "trap 'touch trapped' TERM; ./train",
        "echo x | xargs ./train"}) {
    SCOPED_TRACE(script);
    const std::string job = cluster_.submit({"--grace", "50s", "--", "bash", "-c", script});
    eventually("its line has come through", [&] {
      return cluster_.must({"logs", job}) == "ready\n";
    });
    cluster_.must({"cancel", job});
    expect_saved(job, "cancelled");
    EXPECT_EQ(cluster_.must({"logs", job}), "ready\nsaving\n");
  }
  EXPECT_FALSE(exists(cluster_.file("went-on")));
  EXPECT_TRUE(exists(cluster_.file("trapped")));
}

TEST_P(Grace, AProgramSavesAtItsTimeLimit) {
  expect_saved(cluster_.submit(Words{"--time-limit", "2s"} + shell("./train; true")), "failed");
}

TEST_P(Grace, AProgramThatIsStoppedIsWokenToSave) {
  const std::string job = cluster_.submit(shell("./train; true"));
  const pid_t trainer = await_trainer();
  ::kill(trainer, SIGSTOP);
  eventually("it is stopped", [&] { return native::process_info(trainer).value().stopped; });
  cluster_.must({"cancel", job});
  expect_saved(job, "cancelled");
}

TEST_P(Grace, AProgramOnATerminalIsNotHungUpOnWhileItSaves) {
  Background attached(cluster_.cli() + Words{"run", "--pty"} + shell("./train; touch went-on"));
  await_trainer();
  cluster_.must({"cancel", "1"});
  expect_saved("1", "cancelled");
  EXPECT_FALSE(exists(cluster_.file("went-on")));
}

TEST_P(Grace, WhatAHandlerStartsIsLeftToFinish) {
  const std::string job = cluster_.submit(
      shell("trap 'sleep 0.5 && echo -n 1 > saved; exit' TERM; sleep 600 & echo $$ > ready; wait"));
  eventually("it is ready", [&] { return exists(cluster_.file("ready")); });
  cluster_.must({"cancel", job});
  expect_saved(job, "cancelled");
}

TEST_P(Grace, TheReasonNamesWhatOutlastedIt) {
  const std::string job = cluster_.submit(
      Words{"--grace", "300ms"} + shell("(trap '' TERM; touch ready; exec sleep 600); true"));
  eventually("it is ready", [&] { return exists(cluster_.file("ready")); });
  cluster_.must({"cancel", job});
  cluster_.await(job, "cancelled");
  EXPECT_THAT(cluster_.must({"why", job}),
              HasSubstr("by its owner; sleep outlasted the grace period, and had to be killed"));
}

TEST_P(Grace, WhatAJobLeavesBehindFlushesAndIsThenEndedWithAWord) {
  const Ran flushed =
      cluster_.berth({"run", "--", "bash", "-c", "exec > >(sleep 0.3; cat); echo last; exit 3"});
  EXPECT_EQ(flushed.out, "last\n");
  EXPECT_EQ(flushed.err, "");
  EXPECT_EQ(flushed.exit_code, 3);

  const Ran left =
      cluster_.berth(Words{"run", "--grace", "1h"} + shell("(trap '' TERM; exec sleep 600) &"));
  EXPECT_EQ(left.exit_code, 0);
  EXPECT_THAT(left.err, HasSubstr("it left sleep running, which had to be killed"));
}

TEST(TakingDown, AJobHasItsWholeGracePeriod) {
  const Cluster cluster;
  cluster.up({"--cpus", "2"});
  cluster.submit(Words{"--grace", "1m"} +
                 shell("trap 'sleep 11; touch saved; exit' TERM; sleep 600 & touch ready; wait"));
  eventually("it is ready", [&] { return exists(cluster.file("ready")); });
  cluster.await("1", "running");
  EXPECT_THAT(cluster.berth({"down", "--dir", "."}).err, HasSubstr("up to 1m to save"));
  EXPECT_TRUE(exists(cluster.file("saved")));
}

TEST(OutOfMemory, AKillOfAnyProcessFailsTheTask) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  cluster.up({"--cpus", "2"});
  if (contains(cluster.must({"nodes"}), "memory limits are not enforced"))
    GTEST_SKIP() << "needs the memory controller";
  const std::string pipeline = "head -c 200M /dev/zero | tail -c 150M | wc -c";
  for (const std::string& script : {pipeline, pipeline + "; sleep 600"}) {
    const Ran ran = cluster.berth(Words{"run", "--memory", "32M"} + shell(script));
    EXPECT_NE(ran.exit_code, 0);
    EXPECT_THAT(ran.err, HasSubstr("failed: out of memory: killed at its limit of 32M"));
  }
}

}  // namespace
}  // namespace berth::test
