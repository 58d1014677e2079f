#include "core/repair/restore.hpp"
#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

class Adoption : public SchedulerFixture {
 protected:
  /// As from a backup that was taken just now.
  void restore() {
    core::Writes writes;
    for (auto& record : must(core::plan_restore(store.records(), {}, now.wall_ms)).records) {
      core::put(writes) = std::move(record);
    }
    store.commit(writes);
    restart();
  }
};

/// A node reports such a task if it crashed between erasing the record and removing the folder.
TEST_F(Adoption, AnEndedTaskWithNoOutlineDoesNotShutOutItsRunningSibling) {
  restore();
  const auto held = assignment("1.0.1.1", {"gpu0"});
  auto sibling = running(held);
  *sibling.mutable_outline()->mutable_groups() = gpu_job(kWhole, 2).groups();
  sibling.mutable_outline()->mutable_groups(0)->clear_command();
  join({.name = "a", .containers = {ended(assignment("1.0.0.1", {"gpu0"}), exited(3)), sibling}});
  EXPECT_EQ(show(1).status().running(), 1U);
  finish("a", held);
  EXPECT_EQ(show(1).status().succeeded(), 1U);
}

/// Since the backup it may have been refused or given up, and its task run elsewhere.
TEST_F(Adoption, AnAttemptThatNeverStartedDoesNotLiftTheHold) {
  join({"a"});
  submit(gpu_job(kWhole, 1));
  pb::ContainerReport unstarted;
  *unstarted.mutable_assignment() = only(launches("a"));
  unstarted.set_awaiting_launch(true);
  restore();
  join({.name = "a", .containers = {unstarted}});
  EXPECT_THAT(launches("a"), IsEmpty());
  EXPECT_TRUE(show(1).status().held());
}

TEST_F(Adoption, AnExecutorIsFilledAgainWhenAnAttemptThatNoLongerCountsLeavesIt) {
  join({"a"});
  pb::JobSpec spec = gpu_job(kWhole, 2);
  auto& executors = *spec.add_executors();
  executors.set_count(1);
  *executors.mutable_resources() = spec.groups(0).resources();
  spec.mutable_groups(0)->set_executors(1);
  submit(spec);
  const pb::Assignment first = only(launches("a"));
  pb::Assignment stray = first;
  stray.mutable_container()->set_attempt(2);
  join({.name = "a", .containers = {ended(first, exited(0)), running(stray)}});
  EXPECT_THAT(launches("a"), IsEmpty());
  finish("a", stray);
  EXPECT_EQ(only(launches("a")).container().index(), 1U);
}

TEST_F(Adoption, AnIdThatIsPlacedAgainHoldsItsNewDevice) {
  pb::ContainerReport forgotten;
  *forgotten.mutable_assignment() = assignment("1.0.0.1", {"gpu1"});
  forgotten.set_awaiting_launch(true);
  join({.name = "a", .status = machine(2), .containers = {forgotten}});
  submit(gpu_job(kWhole, 2));
  const auto placed = launches("a");
  ASSERT_THAT(placed, SizeIs(2));
  EXPECT_NE(placed[0].devices(0).id(), placed[1].devices(0).id());
}

/// This is the invariant of the class. Each task may have run on a node that is yet to report.
TEST_F(Adoption, AJobStartsNothingUntilSomeNodeHasVouchedForEachOfItsTasks) {
  join({"a"});
  join({"b"});
  const auto job = submit(gpu_job(kWhole, 2, 1));
  const pb::Assignment on_a = only(launches("a"));
  const pb::Assignment on_b = only(launches("b"));
  restore();
  join({.name = "a", .containers = {running(on_a)}});
  EXPECT_TRUE(show(job).status().held());
  finish("a", on_a, exited(1));
  EXPECT_THAT(launches("a"), IsEmpty());
  join({.name = "b", .containers = {running(on_b)}});
  // The retry may have run too, and no node can speak for that.
  EXPECT_TRUE(show(job).status().held());
  EXPECT_THAT(launches("a"), IsEmpty());
}

TEST_F(Adoption, TheQuarantineEndsByItselfOnceEveryTaskIsAccountedFor) {
  join({"a"});
  join({"b"});
  const auto job = submit(gpu_job(kWhole, 2));
  const pb::Assignment on_a = only(launches("a"));
  const pb::Assignment on_b = only(launches("b"));
  restore();
  join({.name = "a", .containers = {running(on_a)}});
  EXPECT_TRUE(show(job).status().held());
  join({.name = "b", .containers = {running(on_b)}});
  EXPECT_FALSE(show(job).status().held());
}

TEST_F(Adoption, AnAdoptedTaskKeepsItsPeersDevice) {
  restore();
  auto report = running(assignment("1.0.1.1", {"gpu1"}));
  *report.mutable_assignment()->add_peers() = assignment("1.0.0.1", {"gpu0"});
  join({.name = "a", .status = machine(2), .containers = {report}});
  EXPECT_EQ(show(1).status().running(), 1U);
  submit(gpu_job(kWhole));
  EXPECT_THAT(launches("a"), IsEmpty());
  finish("a", report.assignment());
  EXPECT_THAT(launches("a"), SizeIs(1));
}

TEST_F(Adoption, AJobWhoseNameIsANumberGetsAUsableOne) {
  restore();
  auto report = running(assignment("1.0.0.1", {"gpu0"}));
  report.mutable_outline()->set_name("2024");
  join({.name = "a", .containers = {report}});
  EXPECT_EQ(show(1).spec().name(), "job-2024");
}

}  // namespace
}  // namespace berth::test
