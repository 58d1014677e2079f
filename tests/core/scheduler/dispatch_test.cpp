// The parts of a scheduling pass.

#include "core/scheduler/dispatch/feasibility.hpp"
#include "core/scheduler/dispatch/victims.hpp"
#include "tests/core/scheduler/parts_fixture.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using PassParts = PartsFixture;

TEST_F(PassParts, ChangesNeitherTheNodesNorThePolicy) {
  add_node("a", 2);
  add_node("b", 2);
  const auto too_large = add_job(2, kAlice, 3);
  const auto gang = add_job(2, kAlice, 2);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(parts.placer.find_room(*class_of(too_large)), std::nullopt);
    EXPECT_THAT(must(parts.placer.find_room(*class_of(gang))).plan, SizeIs(2));
    EXPECT_EQ(free_gpus("a") + free_gpus("b"), 4);
  }
}

TEST_F(PassParts, NamesTheReservationThatItHasToIgnore) {
  add_node("a", 4);
  add_job(1);
  add_job(4);
  run_passes();
  EXPECT_EQ(parts.placer.find_room(*class_of(add_job(1))), std::nullopt);
  EXPECT_THAT(must(parts.placer.find_room(*class_of(add_job(1, kBob)))).ignored, SizeIs(1));
  EXPECT_EQ(free_gpus("a"), 0);
}

TEST_F(PassParts, ABlockedClassIsTriedOnlyOnNodesThatHaveGainedRoom) {
  add_node("a", 1);
  add_node("b", 2);
  const auto job = add_job(2);
  core::FreedNodes freed(parts.view);
  freed.add({"a", "gone"});
  EXPECT_FALSE(freed.may_hold(*class_of(job)));
  freed.add({"b"});
  EXPECT_TRUE(freed.may_hold(*class_of(job)));
}

TEST_F(PassParts, NeverBecomesNotYetWhenALargerNodeJoins) {
  add_node("a", 1);
  const auto job = add_job(2);
  EXPECT_EQ(failure_of(core::could_ever_start(parts.view, *class_of(job))).code,
            Failure::Code::never_fits);
  add_node("b", 2);
  EXPECT_TRUE(core::could_ever_start(parts.view, *class_of(job)));
}

TEST_F(PassParts, ALimitIsLeftToTheFirstJobThatItHoldsBack) {
  parts.shares.configure(
      {.queues = {{.name = core::kDefaultQueue, .ceiling = {{"gpu", {2 * kWhole}}}}}});
  add_node("a", 4);
  add_job(1);
  run_passes();
  const auto first = add_job(2, kBob);
  const core::PendingClass& behind = *class_of(add_job(1));
  EXPECT_EQ(parts.limits.limit_on(behind.claim, nullptr), std::nullopt);
  EXPECT_EQ(must(parts.limits.first_ahead_of(behind.claim, behind.rank())).rank.id.job, first);
}

TEST_F(PassParts, AGangIsOneVictim) {
  parts.shares.configure({.preemption = {.enabled = true}});
  add_node("a", 2);
  add_job(1, kAlice, 2);
  run_passes();
  const auto urgent = add_job(1);
  parts.jobs.set_priority(urgent, {1, 1});
  parts.backlog.update(parts.jobs.at(urgent));
  core::VictimFilter victims(parts.view, class_of(urgent)->claim, class_of(urgent)->rank());
  const core::Occupant victim = only(victims.candidate_for(parts.nodes.at("a"), {}).occupants);
  EXPECT_TRUE(victim.gang);
  EXPECT_THAT(victim.held, SizeIs(2));
}

using Passes = SharingFixture;

TEST_F(Passes, GoAsInTheExampleOfTheArchitecture) {
  add_node("a", 4);
  const auto first = run("{gpu: 2, time_limit: 1h}");
  const auto second = run("{gpu: 2, time_limit: 1h}");
  const auto large = run("gpu: 4", kBob);
  const auto endless = run("gpu: 1", kBob);
  const auto brief = run("{gpu: 1, time_limit: 20m}", kBob);
  wait(std::chrono::minutes(10));
  end_all(second);
  EXPECT_THAT(of(brief), SizeIs(1));
  EXPECT_THAT(why(endless), HasSubstr("the free room is reserved for job 3"));
  end_all(brief);
  end_all(first);
  EXPECT_THAT(of(large), SizeIs(1));
  EXPECT_THAT(of(endless), IsEmpty());
}

}  // namespace
}  // namespace berth::test
