#include <fmt/format.h>

#include "native/container/container_folder.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::SizeIs;

class Jobs : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "4", "--demo-fpgas", "1", "--cpus", "16"}); }

  Cluster cluster_;
};

TEST_F(Jobs, RunKeepsTheStreamsApartAndExitsAsTheJobDoes) {
  const Ran ran =
      cluster_.berth({"run", "--", "sh", "-c",
                      R"(printf 'a\0\377'; echo one >&2; echo two > /dev/stderr; exit 42)"});
  EXPECT_EQ(ran.exit_code, 42);
  EXPECT_EQ(ran.out, std::string("a\0\377", 3));
  EXPECT_EQ(ran.err, "one\ntwo\n");
  EXPECT_EQ(cluster_.berth({"logs", "1"}).err, "one\ntwo\n");
}

TEST_F(Jobs, ArgumentsArriveAsTheyWereGiven) {
  const Words arguments{"", "--gpu", "[a,b]", "--", "two\nlines", "\xff$HOME"};
  EXPECT_EQ(cluster_.must(Words{"run", "--", "printf", "<%s>"} + arguments),
            fmt::format("<{}>", fmt::join(arguments, "><")));
}

TEST_F(Jobs, AJobGetsTheCallersSurroundingsAndItsDevices) {
  const Ran ran =
      run(Words{"env", "GREETING=h\xc3\xa9", "CUDA_VISIBLE_DEVICES=3"} + cluster_.cli() +
          Words{"run", "--gpu", "2", "--fpga", "1", "-e", "EXTRA=a=b", "--", "sh", "-c",
                "pwd; umask; printenv GREETING EXTRA BERTH_JOB_ID BERTH_TASK_INDEX "
                "CUDA_VISIBLE_DEVICES BERTH_DEVICE_PATHS; ls /proc/$$/fd; grep -E 'SigIgn|NoNew' "
                "/proc/$$/status"});
  EXPECT_EQ(ran.out, fmt::format("{0}\n0022\nh\xc3\xa9\na=b\n1\n0\ngpu0,gpu1\n{0}/devices/"
                                 "fpga0,{0}/devices/gpu0,{0}/devices/gpu1\n"
                                 "0\n1\n2\nSigIgn:\t0000000000000000\nNoNewPrivs:\t1\n",
                                 cluster_.file("").substr(0, cluster_.file("").size() - 1)));
}

TEST_F(Jobs, SharesFillOneDevice) {
  for (int i = 0; i < 4; ++i) {
    const Json task = cluster_.await(cluster_.submit_held({"--gpu", "0.25"}), "running");
    EXPECT_EQ(task["devices"], Json::parse(R"([{"id": "gpu0", "kind": "gpu", "share": 0.25}])"));
  }
  EXPECT_THAT(cluster_.device("gpu0")["owners"], SizeIs(4));
  const std::string big = cluster_.submit({"--gpu", "4", "--", "true"});
  EXPECT_EQ(cluster_.must({"why", big}),
            "job 5 is pending: needs 4 gpu, 1 cpu; the most free on any node is 3 gpu; reserved on "
            "node-1\n");
  cluster_.must({"cancel", "1", "2", "3", "4"});
  cluster_.await(big, "succeeded");
}

TEST_F(Jobs, AnArrayRunsEachIndexOnceAndReportsItsFirstFailure) {
  const std::string job = cluster_.submit(
      {"--gpu", "1", "--array", "5-14", "--", "sh", "-c",
       "echo $BERTH_TASK_INDEX; [ $BERTH_TASK_INDEX -lt 13 ] || exit $BERTH_TASK_INDEX"});
  EXPECT_EQ(cluster_.must({"logs", "-f", job}), run({"seq", "5", "14"}).out);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 13);
  EXPECT_EQ(cluster_.must({"logs", "--task", "7", job}), "7\n");
  EXPECT_EQ(cluster_.show(job)["task_counts"]["failed"], 2);
}

TEST_F(Jobs, ShowListsEveryTaskOfALongArray) {
  const Json job =
      cluster_.show(cluster_.submit({"--gpu", "4", "--array", "1-2500", "--", "sleep", "600"}));
  ASSERT_THAT(job["tasks"], SizeIs(2500));
  EXPECT_EQ(job["tasks"][2499]["index"], 2500);
  EXPECT_EQ(job["tasks"][2499]["state"], "pending");
}

TEST_F(Jobs, RetriesGoOnUntilOneSucceedsOrNoneIsLeft) {
  const Words third_time_lucky{"--", "sh", "-c", "echo $BERTH_ATTEMPT; [ $BERTH_ATTEMPT = 3 ]"};
  EXPECT_EQ(cluster_.must(Words{"run", "--retries", "5"} + third_time_lucky), "1\n2\n3\n");
  const Ran exhausted = cluster_.berth(Words{"run", "--retries", "1"} + third_time_lucky);
  EXPECT_EQ(exhausted.out, "1\n2\n");
  EXPECT_EQ(exhausted.exit_code, 1);
}

TEST_F(Jobs, TheHistorySurvivesRestartsUpToItsLimit) {
  cluster_.configure("scheduler", "history_jobs", "3");
  for (int i = 1; i <= 5; ++i) cluster_.must({"run", "--", "echo", std::to_string(i)});
  eventually("the oldest are forgotten", [&] { return cluster_.json({"jobs"}).size() == 3; });
  cluster_.kill("scheduler");
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(cluster_.must({"logs", "3"}), "3\n");
  EXPECT_THAT(cluster_.berth({"show", "2"}).err, HasSubstr("there is no job 2"));
  EXPECT_EQ(cluster_.submit({"--", "true"}), "6");
}

TEST_F(Jobs, OldOutputIsRemovedAndLogsSaysSo) {
  cluster_.configure("node-1", "keep_outputs", "1");
  for (int i = 0; i < 2; ++i) cluster_.must({"run", "--", "echo", "hello"});
  const auto says_removed = [&](const char* job) {
    return cluster_.berth({"logs", job}).err.find("has been removed") != std::string::npos;
  };
  eventually("one output is gone", [&] { return says_removed("1") != says_removed("2"); });
}

TEST_F(Jobs, AReusedFolderCarriesNothingOver) {
  EXPECT_EQ(
      cluster_.berth({"run", "--gpu", "4", "--fpga", "1", "--", "sh", "-c", "exit 9"}).exit_code,
      9);
  eventually("its folder is spare",
             [&] { return !native::list_folder(cluster_.file("node-1/spare")).empty(); });
  const std::string job = cluster_.submit_held({});
  const Json task = cluster_.await(job, "running");
  EXPECT_THAT(native::list_folder(cluster_.file("node-1/spare")), SizeIs(0));
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(cluster_.show(job)["tasks"][0], task);
  EXPECT_EQ(run({program("recover-inspect"), cluster_.file("node-1")}).exit_code, 0);
  cluster_.release(job, 0);
  cluster_.await(job, "succeeded");
}

TEST_F(Jobs, AnExitThatAPowerCutBroughtBackFromAnotherContainerIsIgnored) {
  const std::string job = cluster_.submit_held({});
  cluster_.await(job, "running");
  cluster_.kill("node-1");
  write(cluster_.file("node-1/containers/" + job + ".0.0.1/exit"),
        native::format(
            ExitRecord{.cause = ExitRecord::Cause::exited, .code = 9, .container = "77.0.0.1"}));
  const native::ContainerFolders folders(cluster_.file("node-1"));
  EXPECT_FALSE(folders.read(job + ".0.0.1").exit);
  cluster_.up();
  cluster_.release(job, 0);
  cluster_.await(job, "succeeded");
}

TEST_F(Jobs, AShimServesAgainWithNothingLeftOfItsLastJob) {
  const auto run_one = [&](const Words& flags) {
    return lines_of(cluster_.must(
        Words{"run"} + flags +
        Words{"--", "sh", "-c", "echo $PPID; echo $FIRST; exec ls -m /proc/self/fd"}));
  };
  const Words first = run_one({"-e", "FIRST=secret"});
  Words later;
  eventually("the first shim serves again", [&] {
    later = run_one({});
    return later.at(0) == first.at(0);
  });
  EXPECT_EQ(first.at(1), "secret");
  EXPECT_THAT(later, ::testing::Not(::testing::Contains("secret")));
  EXPECT_EQ(later.back(), first.back());

  const pid_t waiting = std::stoi(first.at(0));
  ::kill(waiting, SIGKILL);
  eventually("it has died", [&] { return !is_alive(waiting); });
  const pid_t next = std::stoi(run_one({}).at(0));
  cluster_.kill("node-1");
  eventually("a shim with no job ends with its node", [&] { return !is_alive(next); });
  cluster_.up();
}

TEST_F(Jobs, AJobFileRunsAndFlagsOverrideIt) {
  write(cluster_.file("job.yaml"),
        "command: echo $WORD $CUDA_VISIBLE_DEVICES\ngpu: 1\nenv:\n  WORD: hello\n");
  EXPECT_EQ(cluster_.must({"run", "-f", "job.yaml", "--gpu", "2"}), "hello gpu0,gpu1\n");
  const std::string understood =
      cluster_.must({"submit", "-f", "job.yaml", "--memory", "1.5 GiB", "--dry-run"});
  EXPECT_THAT(understood, HasSubstr("memory: \"1536M\"\n"));
  write(cluster_.file("again.yaml"), understood);
  EXPECT_EQ(cluster_.must({"submit", "-f", "again.yaml", "--dry-run"}), understood);
}

TEST_F(Jobs, ANameStaysTextInTables) {
  cluster_.must({"run", "--name", "a\x1b[2Jb\nc", "--", "true"});
  EXPECT_THAT(cluster_.must({"jobs"}), HasSubstr(R"(a\x1b[2Jb\nc)"));
  EXPECT_THAT(cluster_.must({"show", "1"}), HasSubstr(R"(a\x1b[2Jb\nc)"));
}

TEST_F(Jobs, AJobRunsAsItsSubmitterWhoAloneControlsIt) {
  BERTH_NEEDS_ROOT();
  const auto as = [&](uid_t user, const Words& arguments) {
    return run(cluster_.cli(user) + arguments);
  };
  constexpr uid_t kOther = 1;
  EXPECT_EQ(as(kNobody, {"run", "--", "sh", "-c", "id -u; id -G; echo secret > /dev/stdout"}).out,
            "65534\n65534\nsecret\n");
  EXPECT_EQ(as(kOther, {"run", "--", "id", "-G"}).out, "1\n");
  ASSERT_EQ(as(kNobody, {"submit", "-e", "TOKEN=secret", "--", "sleep", "600"}).out, "3\n");

  for (const Words& request :
       {Words{"logs", "1"}, Words{"logs", "-f", "3"}, Words{"cancel", "3"}}) {
    const Ran refused = as(kOther, request);
    EXPECT_EQ(refused.exit_code, 1);
    EXPECT_EQ(refused.out, "");
    EXPECT_THAT(refused.err, HasSubstr("belongs to another user"));
  }
  EXPECT_EQ(Json::parse(as(kOther, {"show", "3", "--json"}).out)["environment"], nullptr);
  EXPECT_THAT(as(kNobody, {"show", "3", "--json"}).out, HasSubstr("TOKEN=secret"));
  EXPECT_THAT(cluster_.must({"logs", "1"}), HasSubstr("secret"));
  cluster_.must({"cancel", "3"});
  EXPECT_EQ(cluster_.await("3", "cancelled")["reason"], "cancelled by an admin");
}

TEST_F(Jobs, AUsersPathsAreOpenedWithTheUsersRights) {
  BERTH_NEEDS_ROOT();
  const Ran ran = run(cluster_.cli(kNobody) + Words{"run", "--working-dir", "node-1", "--", "ls"});
  EXPECT_EQ(ran.exit_code, 125);
  EXPECT_THAT(ran.err, HasSubstr("node-1: Permission denied"));
}

TEST_F(Jobs, RootJobsNeedToBeAllowed) {
  BERTH_NEEDS_ROOT();
  cluster_.configure("node-1", "allow_root_jobs", "false");
  EXPECT_THAT(cluster_.berth({"submit", "--", "true"}).err, HasSubstr("allow_root_jobs"));
  EXPECT_EQ(run(cluster_.cli(kNobody) + Words{"run", "--", "true"}).exit_code, 0);
}

TEST(WithoutRoot, BerthSchedulesAndRecoversAndSaysThatIsolationIsOff) {
  const Cluster cluster(::geteuid() == 0 ? std::optional(kNobody) : std::nullopt);
  EXPECT_THAT(cluster.must({"up", "--dir", ".", "--demo-gpus", "2"}),
              HasSubstr("isolation is off (the node manager is not root)"));
  const std::string job = cluster.submit_held({"--gpu", "1"});
  const Json task = cluster.await(job, "running");
  cluster.kill("node-1");
  cluster.up();
  EXPECT_EQ(cluster.show(job)["tasks"][0], task);
  cluster.release(job, 42);
  EXPECT_EQ(cluster.berth({"wait", job}).exit_code, 42);

  cluster.kill("node-1");
  const std::string yaml = read(cluster.file("node-1.yaml"));
  write(cluster.file("node-1.yaml"), yaml + "isolation: required\n");
  EXPECT_THAT(cluster.berth({"up", "--dir", "."}).err,
              HasSubstr("requires isolation, but the node manager is not root"));
  write(cluster.file("node-1.yaml"), yaml);
}

}  // namespace
}  // namespace berth::test
