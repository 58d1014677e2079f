// JobExecutors, and the claims that follow from it.

#include "core/scheduler/jobs/job_claims.hpp"
#include "tests/core/scheduler/jobs/fixtures.hpp"

namespace berth::test {
namespace {

/// A stage of two tasks that runs in two executors.
class TwoExecutors : public testing::Test {
 protected:
  static pb::JobSpec spec_with(bool barrier) {
    pb::JobSpec spec = gpu_job(kWhole, 2);
    spec.mutable_groups(0)->set_executors(1);
    spec.mutable_groups(0)->set_barrier(barrier);
    spec.add_executors()->set_count(2);
    *spec.mutable_executors(0)->mutable_resources() = spec.groups(0).resources();
    return spec;
  }

  core::ExecutorId add() { return core::id_of(executors.add(job, set, {}, 1, {}, writes)); }

  core::JobState job = new_job(spec_with(false));
  core::JobExecutors executors{job.spec()};
  core::JobClaims claims{job, executors};
  core::ExecutorSetId set = core::executor_set_of(job.group_spec(0)).value();
  core::Claimant claimant = core::Claimant::of_executors(set);
  core::Writes writes;
};

TEST_F(TwoExecutors, TheyComeOneByOneAndAreKeptUntilEvicted) {
  EXPECT_THAT(claims.claimants(), ElementsAre(claimant));
  EXPECT_EQ(claims.waiting(claimant), 2U);
  EXPECT_EQ(claims.claim(claimant).size(), 1U);
  const auto id = add();
  EXPECT_EQ(claims.waiting(claimant), 1U);
  EXPECT_TRUE(executors.keeps(job, id));
  executors.evict(id, writes);
  EXPECT_FALSE(executors.keeps(job, id));
  executors.remove(job, id, writes);
  EXPECT_EQ(executors.count(set), 0U);
  EXPECT_NE(add(), id);
}

TEST_F(TwoExecutors, ABarrierTakesAllOrNone) {
  job = new_job(spec_with(true));
  EXPECT_EQ(claims.waiting(claimant), 1U);
  EXPECT_EQ(claims.claim(claimant).size(), 2U);
  const auto first = add();
  EXPECT_FALSE(executors.keeps(job, first));
  add();
  EXPECT_TRUE(executors.keeps(job, first));
}

TEST_F(TwoExecutors, AChangeOfDemandConcernsThemAll) {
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
