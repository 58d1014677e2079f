// The invariant of Holds: an owner cannot lift what an admin or a restore has imposed.

#include "core/repair/restore.hpp"
#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

/// Alice's job waits for the only GPU of node a, which an earlier job of hers has.
class Holds : public SchedulerFixture {
 protected:
  Holds() {
    join({"a"});
    submit(gpu_job(kWhole));
    blocker = only(launches("a"));
    start("a", blocker);
    job = submit(gpu_job(kWhole));
  }

  pb::Envelope hold(const core::Caller& caller) {
    pb::Envelope request;
    request.mutable_hold_job()->set_job(job);
    return ask(request, caller);
  }

  pb::Envelope release(const core::Caller& caller, bool force = false) {
    pb::Envelope request;
    request.mutable_release()->set_job(job);
    request.mutable_release()->set_force(force);
    return ask(request, caller);
  }

  void restore() {
    core::Writes writes;
    for (auto& record : must(core::plan_restore(store.records(), {}, now.wall_ms)).records)
      core::put(writes) = std::move(record);
    store.commit(writes);
    restart();
  }

  pb::Assignment blocker;
  std::uint64_t job = 0;
};

TEST_F(Holds, AnAdminsHoldStaysWhicheverCameFirstAndWhateverTheOwnerDoes) {
  hold(kAlice);
  hold(kAdmin);
  hold(kAlice);
  EXPECT_EQ(release(kAlice, true).failure().code(), pb::Failure::DENIED);
  finish("a", blocker);
  EXPECT_THAT(launches("a"), IsEmpty());
  release(kAdmin);
  EXPECT_THAT(launches("a"), SizeIs(1));
}

TEST_F(Holds, AnotherUserNeitherHoldsNorReleases) {
  EXPECT_EQ(hold(kBob).failure().code(), pb::Failure::DENIED);
  EXPECT_FALSE(show(job).status().has_hold());
  hold(kAlice);
  EXPECT_EQ(release(kBob).failure().code(), pb::Failure::DENIED);
  EXPECT_TRUE(show(job).status().has_hold());
}

TEST_F(Holds, OnlyAnAdminEndsAQuarantineAndNotWhileANodeMayRunTheJob) {
  restore();
  EXPECT_EQ(release(kAlice, true).failure().code(), pb::Failure::DENIED);
  EXPECT_THAT(release(kAdmin).failure().message(),
              HasSubstr("a has not reported since the restore"));
  EXPECT_TRUE(show(job).status().held());
  release(kAdmin, true);
  EXPECT_FALSE(show(job).status().held());
}

}  // namespace
}  // namespace berth::test
