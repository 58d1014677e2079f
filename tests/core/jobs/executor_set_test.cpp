// ExecutorSet, and the claims that follow from it.

#include "core/scheduler/jobs/job_claims.hpp"
#include "tests/core/jobs/fixtures.hpp"

namespace berth::test {
namespace {

/// A stage of two tasks that runs in two executors.
class ExecutorSets : public testing::Test {
 protected:
  static pb::JobSpec spec_with(bool barrier) {
    pb::JobSpec spec = gpu_job(kWhole, 2);
    spec.mutable_groups(0)->set_executors(1);
    spec.mutable_groups(0)->set_barrier(barrier);
    spec.add_executors()->set_count(2);
    *spec.mutable_executors(0)->mutable_resources() = spec.groups(0).resources();
    return spec;
  }

  core::ContainerId add() {
    pb::Slot slot;
    slot.mutable_assignment()->mutable_container()->set_group(group);
    return core::id_of(executors.add(job, slot, 1, {}, writes).slot().assignment());
  }

  core::JobState job = new_job(spec_with(false));
  core::ExecutorSet executors{job.spec()};
  core::JobClaims claims{job, executors};
  std::uint32_t group = core::executor_group_of(job.group_spec(0));
  core::Writes writes;
};

TEST_F(ExecutorSets, TheyComeOneByOneAndAreKeptUntilEvicted) {
  EXPECT_THAT(claims.claimants(), ElementsAre(group));
  EXPECT_EQ(claims.waiting(group), 2U);
  EXPECT_EQ(claims.claim(group).size(), 1U);
  const auto id = add();
  EXPECT_EQ(claims.waiting(group), 1U);
  EXPECT_TRUE(executors.keeps(job, id));
  executors.evict(id, writes);
  EXPECT_FALSE(executors.keeps(job, id));
  executors.remove(job, id, writes);
  EXPECT_EQ(executors.count(group), 0U);
  EXPECT_NE(add(), id);
}

TEST_F(ExecutorSets, ABarrierTakesAllOrNone) {
  job = new_job(spec_with(true));
  EXPECT_EQ(claims.waiting(group), 1U);
  EXPECT_EQ(claims.claim(group).size(), 2U);
  const auto first = add();
  EXPECT_FALSE(executors.keeps(job, first));
  add();
  EXPECT_TRUE(executors.keeps(job, first));
}

TEST_F(ExecutorSets, AChangeOfDemandConcernsThemAll) {
  const auto first = add();
  const auto second = add();
  EXPECT_THAT(executors.take_changed(job), ElementsAre(first, second));
  EXPECT_THAT(executors.take_changed(job), IsEmpty());
  executors.note_change(second);
  EXPECT_THAT(executors.take_changed(job), ElementsAre(second));
  job.edit_status().mutable_hold();
  EXPECT_THAT(executors.take_changed(job), ElementsAre(first, second));
}

}  // namespace
}  // namespace berth::test
