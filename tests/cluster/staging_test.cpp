// Staged files and ports under real daemons.

#include <sys/stat.h>

#include <filesystem>

#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::Not;
using ::testing::SizeIs;

TEST_F(Surroundings, EachTaskOnTwoNodesGetsTheFilesInAFolderOfItsOwn) {
  cluster_.up({"--nodes", "2", "--cpus", "2"});
  fs::create_directories(cluster_.file("data/inner"));
  write(cluster_.file("data/inner/a b"), "rows\n");
  write(cluster_.file("script"), R"(#!/bin/sh
cat "data/inner/a b"; echo more >> "data/inner/a b"; stat -c '%a %u' .; pwd
mkdir -p deep/er; ln -s "$1/data" deep/er/link; chmod 0 deep/er deep
until [ -e "$1/go" ]; do sleep 0.01; done
)");
  ::chmod(cluster_.file("script").c_str(), 0755);
  const std::string job =
      lines_of(must_run(as_user({"submit", "--array", "0-5", "--copy", "data", "--copy",
                                 "script:go-on", "--", "./go-on", cluster_.file("")})))
          .at(0);
  eventually("both nodes have two", [&] {
    return left_in("node-1.work/tasks").size() == 2 && left_in("node-2.work/tasks").size() == 2;
  });
  cluster_.kill("node-2");
  cluster_.up();
  EXPECT_THAT(left_in("node-2.work/tasks"), SizeIs(2));
  // A kill in the middle of staging leaves this behind.
  fs::create_directories(cluster_.file("node-1.work/trash/half-staged/work"));
  write(cluster_.file("go"), "");
  cluster_.await(job, "succeeded");
  for (int task = 0; task < 6; ++task) {
    EXPECT_THAT(lines_of(cluster_.must({"logs", job, "--task", std::to_string(task)})),
                ElementsAre("rows", fmt::format("700 {}", user()),
                            HasSubstr(fmt::format(".work/tasks/{}.0.{}.", job, task))));
  }
  await_clean("node-1");
  await_clean("node-2");
  EXPECT_EQ(read(cluster_.file("data/inner/a b")), "rows\n");

  cluster_.kill("node-1");
  fs::create_directories(cluster_.file("node-1.work/tasks/99.0.0.1/work/left"));
  cluster_.up();
  await_clean();
}

TEST_F(Surroundings, APortThatIsInUseIsRefusedAndAnotherIsTaken) {
  const Listener taken;
  cluster_.up({"--cpus", "2"});
  cluster_.configure("scheduler", "ports", fmt::format("{}-{}", taken.port(), taken.port() + 2));
  cluster_.configure("node-1", "address", "127.0.0.7");
  // The scheduler goes round the range.
  for (int turn = 0; turn < 3; ++turn) {
    cluster_.must(Words{"train", "--framework", "pytorch", "--wait"} +
                  shell("echo $MASTER_ADDR $MASTER_PORT >> seen"));
  }
  EXPECT_THAT(cluster_.log_of("node-1"), HasSubstr(fmt::format("port {} is in use", taken.port())));
  EXPECT_THAT(lines_of(read(cluster_.file("seen"))),
              AllOf(SizeIs(3), ::testing::Each(::testing::StartsWith("127.0.0.7 "))));
  EXPECT_THAT(read(cluster_.file("seen")), Not(HasSubstr(std::to_string(taken.port()))));
}

}  // namespace
}  // namespace berth::test
