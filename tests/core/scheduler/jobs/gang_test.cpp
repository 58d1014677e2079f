#include "core/scheduler/jobs/gang.hpp"

#include "tests/core/scheduler/jobs/fixtures.hpp"

namespace berth::test {
namespace {

/// A gang of three, all of them placed.
class GangOfThree : public testing::Test {
 protected:
  void place(std::uint32_t retries) {
    pb::JobSpec spec = gpu_job(kWhole, 3, retries);
    spec.set_gang(true);
    job = new_job(spec);
    for (int i = 0; i < 3; ++i) open_next(job, writes);
  }

  void end(std::uint32_t index, const pb::ContainerResult& result) {
    core::Gang(job, 0).end_member(job.close_attempt({0, index}, result, {}),
                                  core::state_after(result, false), writes);
  }

  static pb::ContainerResult stopped() {
    pb::ContainerResult result;
    result.set_outcome(pb::ContainerResult::STOPPED);
    return result;
  }

  core::JobState job = new_job({});
  core::Writes writes;
};

TEST_F(GangOfThree, NoEndIsFinalUntilTheLast) {
  place(0);
  end(0, exited(0));
  end(1, exited(0));
  EXPECT_EQ(job.status().succeeded(), 2U);
  EXPECT_EQ(job.progress(0).ended(), 0U);
  end(2, exited(0));
  EXPECT_EQ(job.progress(0).ended(), 3U);
  EXPECT_THAT(job.tasks_with(0), IsEmpty());
}

TEST_F(GangOfThree, AFailureStartsAllAgainForOneRetry) {
  place(1);
  end(0, exited(0));
  end(1, exited(1));
  EXPECT_THAT(job.take_stopped(), ElementsAre(container("1.0.2.1")));
  EXPECT_EQ(job.startable(0), 0U);
  end(2, stopped());
  EXPECT_EQ(job.startable(0), 3U);
  EXPECT_EQ(job.status().succeeded(), 0U);
  EXPECT_EQ(job.progress(0).restarts(), 1U);
}

TEST_F(GangOfThree, WithNoRetryLeftTheFailedMemberGivesTheOutcome) {
  place(0);
  end(2, exited(7));
  EXPECT_THAT(job.take_stopped(), SizeIs(2));
  end(0, stopped());
  end(1, stopped());
  EXPECT_EQ(job.status().cancelled(), 2U);
  EXPECT_EQ(job.status().exit_code(), 7);
}

}  // namespace
}  // namespace berth::test
