#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::SizeIs;

class UpAndDown : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--nodes", "2", "--demo-gpus", "2"}); }

  std::string down() { return cluster_.must({"down", "--dir", "."}); }

  Cluster cluster_;
};

TEST_F(UpAndDown, DownCancelsJobsAndKeepsTheHistory) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const Json task = cluster_.await(job, "running");
  cluster_.kill("scheduler");
  EXPECT_THAT(down(), HasSubstr("1 job was cancelled"));
  EXPECT_FALSE(is_alive(task["pid"]));
  cluster_.up();
  EXPECT_EQ(cluster_.show(job)["state"], "cancelled");
}

TEST_F(UpAndDown, ASmallerShapeForgetsTheDroppedNodes) {
  down();
  cluster_.up({"--demo-gpus", "1"});
  cluster_.kill("scheduler");
  cluster_.up();
  EXPECT_THAT(cluster_.json({"nodes"}), SizeIs(1));
  EXPECT_THAT(cluster_.berth({"submit", "--gpu", "2", "--", "true"}).err,
              HasSubstr("no node could ever hold"));
}

TEST_F(UpAndDown, AnEditedFileDoesNotHideARunningDaemon) {
  const std::string yaml = read(cluster_.file("node-2.yaml"));
  const pid_t node = cluster_.pid_of("node-2");
  write(cluster_.file("node-2.yaml"), "stat_dir: elsewhere\n");
  down();
  EXPECT_FALSE(is_alive(node));

  write(cluster_.file("node-2.yaml"), yaml);
  cluster_.up();
  cluster_.kill("node-2");
  write(cluster_.file("node-2.yaml"), "state_dir: elsewhere\n");
  EXPECT_THAT(cluster_.berth({"up", "--dir", "."}).err, HasSubstr("has a new state_dir"));
}

TEST_F(UpAndDown, UpSaysWhyANodeIsRefused) {
  down();
  std::filesystem::rename(cluster_.file("scheduler"), cluster_.file("aside"));
  const Cluster other;
  other.up({"--demo-gpus", "1"});
  other.kill("scheduler");
  std::filesystem::copy(other.file("scheduler"), cluster_.file("scheduler"),
                        std::filesystem::copy_options::recursive);
  EXPECT_THAT(cluster_.berth({"up", "--dir", "."}).err,
              HasSubstr("not ready: the scheduler refuses this node: the node belongs to cluster"));
}

TEST_F(UpAndDown, AFollowerDoesNotWaitForAClusterThatWasTakenDown) {
  Background running(cluster_.cli() + Words{"run", "--", "sh", "-c", "echo ready; exec sleep 600"});
  eventually("it is ready", [&] { return running.out() == "ready\n"; });
  {
    const Paused follower(running.pid());
    down();
  }
  EXPECT_EQ(running.wait(), 125);
  EXPECT_THAT(running.err(), HasSubstr("the scheduler is not running"));
}

TEST(Up, RootDoesNotStartAUsersCluster) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster(kNobody);
  cluster.up({"--demo-gpus", "1"});
  cluster.kill("node-1");
  for (const char* command : {"up", "down"}) {
    EXPECT_THAT(run({program("berth"), command, "--dir", cluster.file("")}).err,
                HasSubstr("belongs to nobody"));
  }
}

}  // namespace
}  // namespace berth::test
