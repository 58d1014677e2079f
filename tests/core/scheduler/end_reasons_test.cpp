// The causes that stand beside the words for why a job waits or has ended.

#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

class Causes : public SharingFixture {
 protected:
  pb::End end_of(std::uint64_t job) { return show(job).status().end(); }
  pb::Wait::Kind wait_of(std::uint64_t job) { return show(job).status().wait_kind(); }
};

TEST_F(Causes, AJobHasThatOfItsTaskAndShowsItOnlyToItsOwner) {
  add_node("a", 1);
  const auto job = run("gpu: 1");
  end(only(of(job)), ended_as(pb::ContainerResult::TIMED_OUT));
  crash();
  EXPECT_EQ(end_of(job).cause(), pb::End::TIMED_OUT);
  EXPECT_EQ(show(job).tasks(0).end().cause(), pb::End::TIMED_OUT);
  const pb::JobView others = show(job, kBob);
  EXPECT_FALSE(others.status().has_end());
  EXPECT_FALSE(others.tasks(0).has_end());
  EXPECT_FALSE(others.tasks(0).attempts(0).result().has_end());
}

TEST_F(Causes, AnEndIsPlainOnlyIfTheExitCodeSaysItAll) {
  add_node("a", 0);
  const auto is_plain = [&](const std::string& yaml, const std::string& killed) {
    const auto job = run(yaml);
    pb::ContainerResult result = exited(3);
    result.set_killed(killed);
    end(of(job).at(0), result);
    end_all(job);
    return end_of(job).plain();
  };
  EXPECT_TRUE(is_plain("{}", ""));
  EXPECT_FALSE(is_plain("{}", "2 processes were killed"));
  EXPECT_FALSE(is_plain("tasks: 2", ""));
}

TEST_F(Causes, ACancelAndWhatComesAfterItDiffer) {
  add_node("a", 1);
  const auto first = run("gpu: 1");
  const auto second = run("after_ok: 1");
  EXPECT_EQ(wait_of(first), pb::Wait::NOTHING);
  EXPECT_EQ(wait_of(second), pb::Wait::AFTER_JOBS);
  cancel(first);
  EXPECT_EQ(wait_of(first), pb::Wait::STOPPING);
  end(only(of(first)), ended_as(pb::ContainerResult::STOPPED));
  EXPECT_EQ(end_of(first).cause(), pb::End::CANCELLED);
  EXPECT_EQ(end_of(second).cause(), pb::End::DEPENDENCY_FAILED);
  EXPECT_EQ(show(second).tasks(0).end().cause(), pb::End::DEPENDENCY_FAILED);
}

TEST_F(Causes, APreemptedAttemptKeepsItsOwnWhileItsTaskGoesOn) {
  configure("preemption: {grace: 5s, by_priority: true}");
  add_node("a", 1);
  const auto job = run("gpu: 1");
  wait(1s);
  const auto urgent = run("{gpu: 1, priority: 5}");
  end_stopped();
  EXPECT_EQ(show(job, kBob).status().wait_kind(), pb::Wait::NO_ROOM);
  EXPECT_FALSE(show(job).tasks(0).has_end());
  end_all(urgent);
  end_all(job);
  EXPECT_EQ(show(job).tasks(0).attempts(0).result().end().cause(), pb::End::PREEMPTED);
  EXPECT_EQ(end_of(job).cause(), pb::End::EXITED);
}

TEST_F(Causes, AJobOnASilentNodeWaitsForItAndIsThenLost) {
  add_node("a", 1);
  const auto job = run("gpu: 1");
  leave("a");
  EXPECT_EQ(wait_of(job), pb::Wait::NODE_OFFLINE);
  while (state(job) == pb::RUNNING && now.uptime < 1h) pass(1s);
  EXPECT_EQ(end_of(job).cause(), pb::End::LOST);
}

}  // namespace
}  // namespace berth::test
