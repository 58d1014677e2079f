// Jobs that are named by their names on the command line.

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

class Names : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "1", "--cpus", "8"}); }

  Cluster cluster_;
};

TEST_F(Names, DigitsAloneAreRefusedButAProgramMayBeCalledSo) {
  expect_refusal(cluster_.berth({"submit", "--name", "12", "--", "true"}), 2, "a job's id");
  EXPECT_EQ(cluster_.show(cluster_.submit({"--hold", "--", "./123"}))["name"], "job-123");
}

TEST_F(Names, WaitTakesTheNewestAndCancelTheOneThatStillRuns) {
  cluster_.await(cluster_.submit_held({"--name", "nightly"}), "running");
  cluster_.await(cluster_.submit({"--name", "nightly", "--", "sh", "-c", "exit 3"}), "failed");

  const Ran waited = cluster_.berth({"wait", "nightly"});
  EXPECT_EQ(waited.exit_code, 3);
  EXPECT_EQ(waited.err,
            "berth: 'nightly' means job 2 (failed), and not these of the same name: job 1 "
            "(running)\n");

  const Ran cancelled = cluster_.berth({"cancel", "nightly"});
  EXPECT_EQ(cancelled.exit_code, 0);
  EXPECT_THAT(cancelled.err, HasSubstr("means job 1 (running), and not these"));
  cluster_.await("1", "cancelled");
  EXPECT_THAT(cluster_.berth({"cancel", "nightly"}).err, HasSubstr("job 2 had already ended"));
  EXPECT_EQ(cluster_.berth({"wait", "2"}).err, "");
}

TEST_F(Names, OneJobIsActedOnAndTheListOfOthersIsShort) {
  for (int i = 0; i < 8; ++i) cluster_.submit({"--hold", "--name", "sweep", "--", "true"});
  const Ran released = cluster_.berth({"release", "sweep"});
  EXPECT_THAT(released.err, HasSubstr("means job 8 (pending)"));
  EXPECT_THAT(released.err, HasSubstr("job 3 (pending), and more"));
  cluster_.await("8", "succeeded");
  EXPECT_EQ(cluster_.show("7")["held"], true);
}

TEST_F(Names, AnotherUsersNameIsOnlyForReading) {
  BERTH_NEEDS_ROOT();
  const Words submit{"submit", "--hold", "--name", "nightly", "--", "true"};
  ASSERT_EQ(run(cluster_.cli(kNobody) + submit).out, "1\n");
  for (const std::string command : {"wait", "cancel", "hold", "release"}) {
    expect_refusal(cluster_.berth({command, "nightly"}), command == "wait" ? 125 : 1,
                   "no job of yours named 'nightly'; give an id for another user's: job 1 of "
                   "nobody (pending)");
  }
  EXPECT_EQ(cluster_.show("nightly")["held"], true);

  cluster_.must(submit);
  EXPECT_THAT(cluster_.berth({"cancel", "nightly"}).err,
              HasSubstr("means job 2 (pending), and not these of the same name: job 1 of nobody"));
}

}  // namespace
}  // namespace berth::test
