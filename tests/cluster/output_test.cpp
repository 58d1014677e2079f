// Output past the node's limit, output that is lost, and input for a retry.

#include <csignal>
#include <filesystem>

#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::EndsWith;
using ::testing::StartsWith;

class Streams : public ::testing::Test {
 protected:
  void SetUp() override {
    cluster_.up({"--cpus", "4"});
    cluster_.configure("node-1", "max_output", "64K");
  }

  /// In the script, "$@" is the command line.
  [[nodiscard]] Ran script(const std::string& text) const {
    return run(Words{"env", "-C", cluster_.file(""), "sh", "-c", text, "sh"} + cluster_.cli());
  }

  void await_retired(const std::string& container) const {
    eventually("its output is put away",
               [&] { return exists(cluster_.file("node-1/finished/" + container)); });
  }

  Cluster cluster_;
  const std::string numbers_ = run({"seq", "300000"}).out;
};

TEST_F(Streams, AnAttachedRunGetsAllOfBothStreamsHoweverSlowlyItReads) {
  const Ran ran = script(R"("$@" run -- sh -c 'seq 300000; seq 300000 >&2' | { sleep 1; cat; })");
  EXPECT_TRUE(ran.out == numbers_);
  EXPECT_TRUE(ran.err == numbers_);
  EXPECT_EQ(cluster_.show("1")["state"], "succeeded");

  const std::string job = cluster_.submit_held({});
  cluster_.await(job, "running");
  EXPECT_TRUE(cluster_.must({"exec", job, "--", "seq", "300000"}) == numbers_);
}

TEST_F(Streams, AnAttachedRunLosesNothingWhileBothDaemonsRestart) {
  Background attached(cluster_.cli() + Words{"run"} +
                      shell("touch started; until [ -e go ]; do sleep 0.02; done; seq 300000"));
  eventually("it has started", [&] { return exists(cluster_.file("started")); });
  for (const char* daemon : {"scheduler", "node-1"}) cluster_.kill(daemon);
  write(cluster_.file("go"), "");
  eventually("it has written what it may", [&] {
    return read(cluster_.file("node-1/containers/1.0.0.1/stdout")).size() > 32'768;
  });
  cluster_.up();
  EXPECT_EQ(attached.wait(), 0);
  EXPECT_TRUE(attached.out() == numbers_);
}

TEST_F(Streams, AJobWhoseReaderWasKilledGoesOn) {
  Background attached(cluster_.cli() + Words{"run"} +
                      shell("touch started; until [ -e go ]; do sleep 0.02; done; seq 300000"));
  eventually("it has started", [&] { return exists(cluster_.file("started")); });
  ::kill(attached.pid(), SIGKILL);
  attached.wait();
  write(cluster_.file("go"), "");
  EXPECT_GT(cluster_.await("1", "succeeded")["output_cut"], 0);
}

TEST_F(Streams, KeptOutputHasItsStartAndItsEndAndSaysWhatIsMissing) {
  const Ran waited = cluster_.berth({"submit", "--wait", "--", "seq", "300000"});
  EXPECT_EQ(waited.exit_code, 0);
  EXPECT_THAT(waited.err, HasSubstr("has not kept all"));

  const Ran logs = cluster_.berth({"logs", "1"});
  EXPECT_EQ(logs.exit_code, 1);
  ASSERT_GT(logs.out.size(), 56U << 10U);
  EXPECT_LE(logs.out.size(), 64U << 10U);
  EXPECT_THAT(numbers_, StartsWith(logs.out.substr(0, 32'768)));
  EXPECT_THAT(numbers_, EndsWith(logs.out.substr(32'768)));
  const std::size_t missing = numbers_.size() - logs.out.size();
  EXPECT_THAT(logs.err, HasSubstr(fmt::format("did not keep {} bytes", missing)));
  EXPECT_EQ(cluster_.show("1")["tasks"][0]["output_cut"], missing);

  await_retired("1.0.0.1");
  const Ran room = run({"du", "-k", cluster_.file("node-1/finished/1.0.0.1/stdout")});
  EXPECT_LT(std::stoi(room.out), 128);
}

TEST_F(Streams, OutputThatAPowerCutHasShortenedIsAnError) {
  cluster_.must({"submit", "--wait", "--", "echo", "whole line"});
  await_retired("1.0.0.1");
  fs::resize_file(cluster_.file("node-1/finished/1.0.0.1/stdout"), 5);
  const Ran logs = cluster_.berth({"logs", "1"});
  EXPECT_EQ(logs.out, "whole");
  EXPECT_EQ(logs.exit_code, 1);
  EXPECT_THAT(logs.err, HasSubstr("the last 6 bytes of the output are missing"));
}

TEST_F(Streams, ARetryGetsItsWholeInputFromAFileOrAPipe) {
  write(cluster_.file("in"), numbers_);
  const std::string job =
      R"("$@" run --retries 1 -- sh -c '[ $BERTH_ATTEMPT = 2 ] && exec cksum; head -n 99999 >/dev/null; exit 1')";
  const std::string whole = script("cksum < in").out;
  EXPECT_EQ(script(job + " < in").out, whole);
  EXPECT_EQ(script("cat in | " + job).out, whole);
  EXPECT_EQ(script("{ read first; " + job + "; } < in").out, script("tail -n +2 in | cksum").out);
}

TEST_F(Streams, ARetryGetsItsInputAgainWhileThePipeIsIdle) {
  const Ran ran = script(
      R"({ echo first; until [ -e done ]; do sleep 0.02; done; } | "$@" run --retries 1 -- sh -c )"
      R"('read line; echo $line; [ $BERTH_ATTEMPT = 2 ] && touch done')");
  EXPECT_EQ(ran.out, "first\nfirst\n");
  EXPECT_EQ(ran.exit_code, 0);
}

TEST_F(Streams, NoRetryIsMadeOfAJobWhoseInputIsTooLongToRepeat) {
  const Ran ran =
      script(R"(head -c 65M /dev/zero | "$@" run --retries 1 -- sh -c 'wc -c; exit 3')");
  EXPECT_EQ(ran.out, "68157440\n");
  EXPECT_EQ(ran.exit_code, 3);
  EXPECT_THAT(ran.err, HasSubstr("its standard input cannot be read a second time"));
}

TEST_F(Streams, InputThatCannotBeReadIsNotTakenForItsEnd) {
  const Ran ran = script(R"("$@" run -- wc -c < /)");
  EXPECT_EQ(ran.out, "");
  EXPECT_NE(ran.exit_code, 0);
  EXPECT_THAT(ran.err, HasSubstr("cannot read standard input"));
}

TEST_F(Streams, ARunSaysWhereAnotherAttemptBegins) {
  const Ran ran =
      script(R"("$@" run --retries 2 -- sh -c 'echo $BERTH_ATTEMPT >&2; [ $BERTH_ATTEMPT = 2 ]')");
  EXPECT_EQ(ran.err, "1\nberth: job 1 has started again from its beginning, as attempt 2\n2\n");
}

TEST_F(Streams, InputThatIsPipedToSubmitIsNotDroppedSilently) {
  const Ran counted = script(R"(seq 5 | "$@" submit --wait -- wc -l)");
  EXPECT_EQ(counted.exit_code, 0);
  EXPECT_THAT(counted.err, HasSubstr("job 1 does not get what is piped to this command"));
  for (const std::string command : {"bash", "/bin/sh -eu", "bash -s one", "python3.11 -u -"}) {
    expect_refusal(script(R"(echo true | "$@" submit -- )" + command), 2,
                   "would read its program from standard input");
  }
}

TEST_F(Streams, SubmitLeavesTheInputOfALoopOrAnIdleCallerAlone) {
  const std::string loop = R"(while read n; do "$@" submit -- sh -c "exit $n"; done)";
  EXPECT_EQ(script("seq 3 | " + loop).out, "1\n2\n3\n");
  const Ran from_file = script("seq 2 > list; " + loop + " < list");
  EXPECT_EQ(from_file.out, "4\n5\n");
  EXPECT_EQ(from_file.err, "");
  const Ran idle =
      script(R"(until [ -e done ]; do sleep 0.02; done | { "$@" submit -- true; touch done; })");
  EXPECT_EQ(idle.out, "6\n");
  EXPECT_EQ(idle.err, "");
}

TEST_F(Streams, AJobThatHadInputIsNotRerun) {
  EXPECT_EQ(script(R"(echo line | "$@" run --output sorted -- sort)").exit_code, 0);
  expect_refusal(cluster_.berth({"rerun", "1"}), 1, "takes standard input");
  EXPECT_EQ(read(cluster_.file("sorted")), "line\n");

  EXPECT_EQ(script(R"(: | "$@" run -- cat)").exit_code, 0);
  EXPECT_EQ(cluster_.berth({"rerun", "--wait", "2"}).exit_code, 0);
}

}  // namespace
}  // namespace berth::test
