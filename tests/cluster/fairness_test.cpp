// One user against another, through the programs.

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

/// Its two users are accounts that every Debian host has.
class Fairness : public ::testing::Test {
 protected:
  static constexpr uid_t kDaemon = 1;

  void SetUp() override {
    BERTH_NEEDS_ROOT();
    cluster_.up({"--demo-gpus", "2", "--cpus", "8"});
  }

  std::string submit(uid_t user, const Words& arguments) const {
    const Ran ran = run(cluster_.cli(user) + Words{"submit"} + arguments);
    EXPECT_EQ(ran.exit_code, 0) << ran.err;
    return lines_of(ran.out).at(0);
  }

  Cluster cluster_;
};

TEST_F(Fairness, APriorityPassesOtherUsersOnlyOnceItIsGranted) {
  const std::string holder = cluster_.submit_held({"--gpu", "2"});
  cluster_.await(holder, "running");
  const std::string plain = submit(kDaemon, {"--gpu", "2", "--", "sleep", "600"});
  const std::string urgent = submit(kNobody, {"--gpu", "2", "--priority", "5", "--", "true"});
  cluster_.release(holder, 0);
  cluster_.await(plain, "running");

  submit(kDaemon, {"--gpu", "2", "--", "sleep", "600"});
  const std::string modest = submit(kNobody, {"--gpu", "2", "--", "true"});
  const std::string later = submit(kNobody, {"--gpu", "2", "--priority", "5", "--", "true"});
  const std::string file = cluster_.file("scheduler.yaml");
  write(file, read(file) + "queues: {default: {max_priority: 5}}\n");
  cluster_.must({"reload"});
  cluster_.must({"cancel", plain});
  for (const auto& job : {urgent, later}) cluster_.await(job, "succeeded");
  EXPECT_EQ(cluster_.show(modest)["state"], "pending");
}

TEST_F(Fairness, AReservationWithNoKnownEndIsLentAndItsJobStillStarts) {
  const std::string sliver = submit(kNobody, {"--cpu", "0.01", "--", "sleep", "600"});
  const std::string large = submit(kNobody, {"--cpu", "8", "--gpu", "2", "--", "sleep", "600"});
  EXPECT_THAT(cluster_.must({"why", large}), HasSubstr("reserved on node-1"));
  const std::string borrower = cluster_.submit_held({"--gpu", "1"});
  cluster_.await(borrower, "running");
  cluster_.must({"cancel", sliver});
  cluster_.await(sliver, "cancelled");
  cluster_.kill("scheduler");
  cluster_.up();

  const std::string too_late = submit(kDaemon, {"--gpu", "1", "--", "true"});
  cluster_.await(submit(kDaemon, {"--gpu", "1", "--time-limit", "1m", "--", "true"}), "succeeded");
  cluster_.release(borrower, 0);
  cluster_.await(borrower, "succeeded");
  cluster_.await(large, "running");
  EXPECT_EQ(cluster_.show(too_late)["state"], "pending");
}

}  // namespace
}  // namespace berth::test
