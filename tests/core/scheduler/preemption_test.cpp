#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::EndsWith;

class Preempting : public SharingFixture {};

TEST_F(Preempting, OnlyWhatIsNeededGoesOnceAndTheRoomGoesToWhoAskedForIt) {
  configure("preemption: {grace: 5s, by_priority: true}");
  add_node("a", 4);
  run("gpu: 2");
  const auto singles = run("{gpu: 1, tasks: 9}");
  EXPECT_TRUE(show(queue_anyway("{gpu: 5, priority: 9}")).status().never());
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty());

  const auto urgent = run("{gpu: 1, priority: 5}", kBob);
  ASSERT_THAT(stopping(), ElementsAre(container("2.0.1.1")));
  EXPECT_THAT(why(urgent), EndsWith("it is preempting job 2 on a"));
  EXPECT_EQ(show(singles).tasks(1).reason(), "preempted for job 4, which has priority 5");
  EXPECT_EQ(show(singles).tasks(1).attempts(0).eviction().order().grace_ms(), 5000);
  wait(1min);
  crash();
  wait(1min);
  ASSERT_THAT(stopping(), SizeIs(1));
  end_stopped();
  EXPECT_THAT(of(urgent), SizeIs(1));
  end_all(urgent);
  EXPECT_THAT(of(singles), Contains(container("2.0.1.2")))
      << "it is requeued, although it has no retries";
}

TEST_F(Preempting, APriorityStopsOnlyItsUsersJobsAndShieldsNone) {
  configure("{preemption: true, queues: {guest: {}, owner: {guarantee: {gpu: 1}}}}");
  add_node("a", 2);
  const auto older = run("gpu: 1");
  wait(1s);
  const auto newer = run("{gpu: 1, priority: 1}", kBob);
  cancel(run("{gpu: 1, priority: 9}", {.uid = 1002}), kAdmin);
  EXPECT_THAT(stopping(), IsEmpty());
  run("{queue: owner, gpu: 1}");
  EXPECT_EQ(stopping(), of(newer));
  end_stopped();
  run("{gpu: 1, priority: 1}");
  EXPECT_EQ(stopping(), of(older));
}

TEST_F(Preempting, AGuaranteeIsTakenBackWithTheFewestVictimsAndNoMore) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 4}}, guest: {guarantee: {gpu: 2}}}}");
  add_node("a", 8);
  run("{queue: guest, gpu: 1, tasks: 2}");
  const auto four = run("{queue: guest, gpu: 4}");
  run("{queue: guest, gpu: 1, tasks: 2}");
  run("{queue: owner, gpu: 5}");
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty()) << "it is beyond the guarantee";
  cancel(4);

  const auto claim = run("{queue: owner, gang: true, gpu: 1, tasks: 4}");
  EXPECT_EQ(stopping(), of(four));
  end_stopped();
  EXPECT_THAT(of(claim), SizeIs(4));
  run("{queue: owner, gpu: 1}");
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Preempting, AnArrayTakesItsWholeGuaranteeAtOnceButNotTheVictimsOwn) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 7}}, guest: {guarantee: {gpu: 3}}}}");
  add_node("a", 8);
  run("{queue: guest, gpu: 1, tasks: 8}");
  const auto claim = run("{queue: owner, gpu: 1, tasks: 100}");
  wait(1s);
  EXPECT_THAT(stopping(), SizeIs(5));
  end_stopped();
  wait(1s);
  EXPECT_THAT(of(claim), SizeIs(5));
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Preempting, NothingIsStoppedUnlessThatMakesTheJobFit) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 4}}, guest: {}, safe: {preemptible: "
      "false}}}");
  add_node("a", 4);
  run("{queue: guest, gpu: 3}");
  run("{queue: safe, gpu: 1}");
  run("{queue: owner, gpu: 4}");
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Preempting, GangsAndExecutorsGoWhole) {
  configure("preemption: true");
  add_node("a", 2);
  add_node("b", 2);
  const auto gang = run("{gang: true, gpu: 2, tasks: 2}");
  const auto first = run("{gpu: 1, priority: 1}");
  EXPECT_EQ(stopping(), of(gang));
  end_stopped();
  cancel(gang);
  end_all(first);

  const auto staged = run("{executors: {count: 2, gpu: 2}, tasks: 9}");
  const auto second = run("{gpu: 1, priority: 1}");
  EXPECT_THAT(stopping(), SizeIs(2));
  end_stopped();
  EXPECT_THAT(of(second), SizeIs(1));
  EXPECT_THAT(of(staged), SizeIs(2));
  end_all(second);
  EXPECT_THAT(of(staged), SizeIs(4));
}

TEST_F(Preempting, ALargeJobsReservationLeavesItsQueueTheGuarantee) {
  configure("{preemption: true, queues: {owner: {guarantee: {gpu: 3}}, guest: {}}}");
  add_node("a", 4);
  add_node("b", 4);
  run("{queue: guest, gpu: 1, tasks: 8}");
  ASSERT_THAT(why(run("{queue: owner, gpu: 4}")), HasSubstr("reserved on"));
  run("{queue: owner, gpu: 1}", kBob);
  EXPECT_THAT(stopping(), SizeIs(1));
}

TEST_F(Preempting, VictimsThatAreStillLeavingCountAlsoAfterTheirClaimHasGone) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 4}}, x: {guarantee: {gpu: 2}}, y: "
      "{}}}");
  add_node("a", 4);
  add_node("b", 4);
  run("{queue: x, gpu: 1, tasks: 4, constraint: node = a}");
  run("{queue: y, gpu: 1, tasks: 4}");
  cancel(run("{queue: owner, gpu: 2, constraint: node = a}"));
  crash();
  run("{queue: owner, gpu: 4}");
  EXPECT_EQ(std::ranges::count(stopping(), core::JobId{1}, &core::ContainerId::job), 2);
  EXPECT_THAT(stopping(), SizeIs(6));
}

TEST_F(Preempting, OnlyForExecutorsThatHaveTasksToRun) {
  configure("preemption: true");
  add_node("a", 4);
  run("{gpu: 1, tasks: 4}");
  run("{executors: {count: 4, gpu: 1}, gpu: 0.5, tasks: 3, priority: 1}");
  wait(1s);
  EXPECT_THAT(stopping(), SizeIs(2));
}

TEST_F(Preempting, HopelessClaimsDoNotKeepOthersFromIt) {
  const std::string queues =
      "queues: {owner: {guarantee: {gpu: 1}}, guest: {}, safe: {preemptible: false}}";
  configure(queues);
  add_node("a", 1);
  add_node("b", 1);
  run("{queue: safe, gpu: 1, constraint: node = a}");
  run("{queue: guest, gpu: 1}");
  for (int i = 1; i <= 130; ++i)
    run(fmt::format("{{queue: owner, gpu: 1, constraint: node = a, time_limit: {}m}}", i));
  run("{queue: owner, gpu: 1}");
  configure(queues + "\npreemption: true");
  for (int i = 0; i < 3; ++i) wait(1s);
  EXPECT_THAT(stopping(), SizeIs(1));
}

TEST_F(Preempting, AGangOfManySmallTasksTakesOneVictimForEach) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {cpu: 60}}, guest: {guarantee: {cpu: 14}}}}");
  add_node("a", 0);
  run("{queue: guest, cpu: 0.5, tasks: 128}");
  const auto too_large = run("{queue: owner, cpu: 0.5, tasks: 101, gang: true}");
  EXPECT_THAT(stopping(), IsEmpty());
  cancel(too_large);
  run("{queue: owner, cpu: 0.5, tasks: 100, gang: true}");
  EXPECT_THAT(stopping(), SizeIs(100));
}

}  // namespace
}  // namespace berth::test
