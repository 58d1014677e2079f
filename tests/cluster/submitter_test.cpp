// What a job takes over from the process that submits it, however it is started.

#include <fmt/format.h>
#include <sys/resource.h>

#include "client/include/berth/client.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

class Submitter : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "2", "--cpus", "8"}); }

  /// Runs the script in the cluster's folder, where `berth` is on the PATH.
  [[nodiscard]] Ran in_bash(const std::string& script) const {
    return run({"env", "-C", cluster_.file(""), "BERTH_ADDRESS=" + cluster_.file("berth.sock"),
                "a.b=dot", "a-b=dash", "bash", "-c", "PATH=$PWD/bin:$PATH; " + script});
  }

  /// Each way of starting the script, from a shell that has run `setup`, has to print `expected`.
  void expect_from_each_way(const std::string& setup, const std::string& script,
                            const std::string& expected) const {
    write(cluster_.file("job.yaml"), fmt::format("command: {}\n", script));
    EXPECT_EQ(in_bash(fmt::format("{}; berth run -- bash -c '{}'", setup, script)).out, expected);
    for (const auto& way :
         Words{"submit -f job.yaml", fmt::format("train --worker_launch_cmd '{}'", script),
               fmt::format("train -- bash -c '{}'", script)}) {
      const Ran ran = in_bash(fmt::format("{}; berth {}", setup, way));
      ASSERT_EQ(ran.exit_code, 0) << ran.err;
      EXPECT_EQ(cluster_.must({"logs", "-f", lines_of(ran.out).at(0)}), expected) << way;
    }
    const std::string again = lines_of(cluster_.must({"rerun", "2"})).at(0);
    EXPECT_EQ(cluster_.must({"logs", "-f", again}), expected);
  }

  Cluster cluster_;
};

TEST_F(Submitter, VariablesOfAnyNameAndExportedFunctionsArrive) {
  expect_from_each_way("greet() { echo hello; }; export -f greet", "greet; printenv a.b a-b",
                       "hello\ndot\ndash\n");
}

TEST_F(Submitter, SoftLimitsArrive) {
  expect_from_each_way("ulimit -S -n 321 -s 4000", "ulimit -S -n; ulimit -S -s", "321\n4000\n");
}

TEST_F(Submitter, AJobGetsNothingThatBerthSetForTheTaskThatSubmitsIt) {
  write(cluster_.file("inner"),
        "[ $RANK = 0 ] || berth run -e LOCAL_RANK=7 -- env | cut -d= -f1 |"
        " grep -E 'RANK|^(BERTH|MASTER|PET|WORLD|_TASK)_' | LC_ALL=C sort | xargs > seen");
  const Ran ran = in_bash("berth train --framework pytorch --num_workers 2 --wait -- sh inner");
  ASSERT_EQ(ran.exit_code, 0) << ran.err;
  EXPECT_EQ(read(cluster_.file("seen")),
            "BERTH_ADDRESS BERTH_ATTEMPT BERTH_CPUS BERTH_DEVICE_PATHS BERTH_JOB_ID "
            "BERTH_RESOURCES BERTH_TASK_INDEX LOCAL_RANK\n");
}

TEST_F(Submitter, TheLibraryPassesOnTheSame) {
  rlimit before{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit lowered{321, before.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &lowered), 0);
  const Words names{"BERTH_JOB_ID", "BERTH_ROLE", "RANK", "WORLD_SIZE", "a.b"};
  for (const auto& name : names) ::setenv(name.c_str(), "inherited", 1);

  Client client({.address = cluster_.file("berth.sock")});
  JobRequest request;
  request.command = {"bash", "-c", "ulimit -S -n; printenv RANK WORLD_SIZE a.b"};
  request.environment["RANK"] = "own";
  EXPECT_TRUE(client.submit(request));
  request.inherit_environment = false;
  EXPECT_TRUE(client.submit(request));
  for (const auto& name : names) ::unsetenv(name.c_str());
  ::setrlimit(RLIMIT_NOFILE, &before);

  EXPECT_EQ(cluster_.must({"logs", "-f", "1"}), "321\nown\ninherited\n");
  EXPECT_EQ(cluster_.must({"logs", "-f", "2"}), "321\nown\n");
}

TEST_F(Submitter, AQueuedJobIsNotGivenAFileThatItWouldNeverRead) {
  write(cluster_.file("list"), "one\ntwo\n");
  write(cluster_.file("empty"), "");
  write(cluster_.file("job.yaml"), "command: 'true'\n");
  for (const char* refused : {"berth submit -- wc -l <list", "berth train -- wc -l <list",
                              "berth submit -f job.yaml <list"})
    expect_refusal(in_bash(refused), 2, "use 'berth run'");
  EXPECT_EQ(cluster_.json({"jobs"}), Json::array());

  for (const char* accepted :
       {"berth submit -- true <empty", "berth submit -- true </dev/null",
        "berth submit -f /dev/stdin <job.yaml", "berth submit --dry-run -- true <list",
        "berth submit --copy /dev/stdin:in -- cat in <list",
        "while read word; do berth submit -- echo $word || exit; done <list"}) {
    const Ran ran = in_bash(accepted);
    EXPECT_EQ(ran.exit_code, 0) << accepted << ": " << ran.err;
  }
}

}  // namespace
}  // namespace berth::test
