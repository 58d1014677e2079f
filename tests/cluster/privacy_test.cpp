// What one user can see and do with another's job.

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::Not;

class Privacy : public ::testing::Test {
 protected:
  void SetUp() override {
    BERTH_NEEDS_ROOT();
    cluster_.up({"--demo-gpus", "1"});
  }

  [[nodiscard]] Ran as_nobody(const Words& arguments) const {
    return run(cluster_.cli(kNobody) + arguments);
  }

  Cluster cluster_;
};

TEST_F(Privacy, OthersFollowAJobWithoutSeeingItsCommandOrWhyItFailed) {
  const std::string failed = cluster_.submit({"--name", "first", "--", "/no/such/hush"});
  cluster_.await(failed, "failed");
  const std::string running = cluster_.submit_held({"--gpu", "1"});
  cluster_.await(running, "running");
  const std::string waiting = cluster_.submit({"--gpu", "1", "--", "sh", "-c", "exit 3", "hush"});

  for (const Words& command : std::vector<Words>{{"show", failed},
                                                 {"show", failed, "--json"},
                                                 {"show", waiting},
                                                 {"events", failed},
                                                 {"jobs", "--json"}}) {
    EXPECT_THAT(cluster_.must(command), HasSubstr("hush")) << command[0];
    const Ran seen = as_nobody(command);
    EXPECT_EQ(seen.exit_code, 0) << seen.err;
    EXPECT_THAT(seen.out + seen.err, Not(HasSubstr("hush")));
  }
  EXPECT_THAT(as_nobody({"jobs"}).out, HasSubstr("first"));
  EXPECT_THAT(as_nobody({"why", waiting}).out, HasSubstr("needs 1 gpu"));
  cluster_.release(running, 0);
  EXPECT_EQ(as_nobody({"wait", waiting}).exit_code, 3);
  const Ran waited = as_nobody({"wait", failed});
  EXPECT_EQ(waited.exit_code, cluster_.berth({"wait", failed}).exit_code);
  EXPECT_THAT(waited.err, Not(HasSubstr("hush")));
}

TEST_F(Privacy, NotEvenAnAdminRerunsAnothersJob) {
  ASSERT_EQ(as_nobody({"submit", "--wait", "--", "id", "-u"}).out, "1\n");
  expect_refusal(cluster_.berth({"rerun", "1"}), 1, "only its owner may rerun it");
  EXPECT_EQ(as_nobody({"rerun", "--wait", "1"}).out, "2\n");
  EXPECT_EQ(cluster_.must({"logs", "2"}), "65534\n");
}

}  // namespace
}  // namespace berth::test
