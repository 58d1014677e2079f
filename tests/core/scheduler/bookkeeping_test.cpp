// The classes that keep the scheduler's derived state true, and the checker that watches them.

#include "tests/core/scheduler/parts_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::Contains;

using NodeRecords = PartsFixture;

TEST_F(NodeRecords, AreWrittenOnceForAllTheChangesOfAnEvent) {
  add_node("a", 1);
  parts.nodes.add_given_up("a", container("7.0.0.1"));
  const pb::NodeRecord written = only(next_event().writes).record.node();
  EXPECT_THAT(written.given_up(), SizeIs(1));
  EXPECT_THAT(written.status().devices(), SizeIs(1));
  EXPECT_THAT(next_event().writes, IsEmpty());
}

TEST_F(NodeRecords, KeepWhatWasGivenUpThroughARemoval) {
  add_node("a", 1);
  parts.nodes.add_given_up("a", container("7.0.0.1"));
  parts.sessions.close("a", "it is to go");
  parts.sessions.forget("a");
  parts.allocator.remove_node("a");
  EXPECT_TRUE(only(next_event().writes).record.node().removed());
  add_node("a", 1);
  EXPECT_THAT(core::given_up_by(parts.nodes.at("a").record), ElementsAre(container("7.0.0.1")));
}

using Sessions = PartsFixture;

TEST_F(Sessions, ASilentNodeGoesOfflineAndIsLostOnce) {
  add_node("a", 1);
  next_event(core::kSilenceLimit);
  parts.sessions.close_silent();
  EXPECT_EQ(parts.nodes.at("a").availability(), core::Availability::open);
  next_event(11s);
  parts.sessions.close_silent();
  EXPECT_EQ(parts.nodes.at("a").availability(), core::Availability::offline);
  EXPECT_EQ(parts.sessions.node_on(core::ConnectionId{1}), nullptr);
  EXPECT_EQ(parts.sessions.take_lost(11s), std::nullopt);
  EXPECT_EQ(parts.sessions.take_lost(10s), "a");
  EXPECT_EQ(parts.sessions.take_lost(10s), std::nullopt);
}

TEST_F(Sessions, ARelayedRequestIsAnsweredWhenItsNodeGoes) {
  add_node("a", 1);
  parts.sessions.relay("a", {.connection = core::ConnectionId{9}});
  next_event();
  parts.sessions.close("a", "it broke");
  const core::Send answer = only(actions_of<core::Send>(next_event()));
  EXPECT_EQ(answer.connection, core::ConnectionId{9});
  EXPECT_EQ(answer.envelope.failure().code(), pb::Failure::UNAVAILABLE);
}

using Edits = PartsFixture;

TEST_F(Edits, KeepTheWaitQueueAndTheStoreInStepWithTheJob) {
  const auto job = add_job(1);
  next_event();
  EXPECT_NE(class_of(job), nullptr);
  parts.editor.edit(job, [](core::Job& own) { own.set_hold(pb::Hold()); });
  EXPECT_EQ(class_of(job), nullptr);
  const auto has_hold = [](const core::Write& write) {
    return write.record.job_status().has_hold();
  };
  EXPECT_EQ(std::ranges::count_if(next_event().writes, has_hold), 1);
}

TEST_F(Edits, EndTheReservationOfAJobThatNoLongerWaits) {
  add_node("a", 4);
  add_job(1);
  const auto large = add_job(4);
  run_passes();
  EXPECT_EQ(free_gpus("a"), 0);
  parts.editor.edit(large, [](core::Job& own) { own.set_hold(pb::Hold()); });
  EXPECT_THAT(parts.allocator.reservations(), IsEmpty());
  EXPECT_EQ(free_gpus("a"), 3);
}

using Allocations = PartsFixture;

TEST_F(Allocations, AnEndFreesRoomAndShareAndAsksForAPass) {
  add_node("a", 2);
  const auto job = add_job(2);
  run_passes();
  EXPECT_EQ(free_gpus("a"), 0);
  EXPECT_EQ(parts.shares.counts().at({}).held["gpu"], 2 * kWhole);
  parts.attempts.end_unstarted(first_attempt(job), pb::ContainerResult::STOPPED,
                               {pb::End::CANCELLED, ""});
  EXPECT_EQ(free_gpus("a"), 2);
  EXPECT_THAT(parts.shares.counts(), IsEmpty());
  EXPECT_THAT(parts.txn.agenda().nodes_with_room, ElementsAre("a"));

  EXPECT_EQ(parts.jobs.footprint_of(parts.jobs.at(job).account().user).jobs, 1);
  parts.editor.retire(job);
  EXPECT_THAT(parts.jobs.priorities(), IsEmpty());
}

TEST_F(Allocations, ADeviceThatIsGivenUpIsNoLongerCharged) {
  add_node("a", 2);
  const auto job = add_job(2);
  run_passes();
  pb::ContainerReport report;
  *report.mutable_assignment() = parts.jobs.at(job).open_attempt(first_attempt(job))->assignment();
  report.add_released("gpu1");
  parts.attempts.take_report("a", report);
  EXPECT_EQ(free_gpus("a"), 1);
  EXPECT_EQ(parts.shares.counts().at({}).held["gpu"], kWhole);
}

/// Each test changes one piece of derived state behind its owner's back, and then puts it right.
class Consistency : public PartsFixture {
 protected:
  Consistency() {
    add_node("a", 4);
    running = add_job(1);
    waiting = add_job(4);
    run_passes();
  }

  void expect_found(const std::string& words) const {
    EXPECT_THAT(core::find_inconsistencies(parts.view), Contains(HasSubstr(words)));
  }

  core::JobId running{};
  core::JobId waiting{};
};

TEST_F(Consistency, NoticesAMissingCharge) {
  parts.allocator.stop_charging("a", first_attempt(running));
  expect_found("no charge for 1.0.0.1");
  expect_found("the shares do not add up");
  parts.allocator.allocate(parts.jobs.at(running),
                           *parts.jobs.at(running).open_attempt(first_attempt(running)));
}

TEST_F(Consistency, NoticesRoomThatNobodyHolds) {
  core::Capacity& room = parts.nodes.edit_room("a").capacity;
  room.take(assignment("9.0.0.1", {}));
  expect_found("the free room on a");
  room.give(assignment("9.0.0.1", {}));
}

TEST_F(Consistency, NoticesAJobThatTheQueueHasLost) {
  parts.queue.remove({waiting, core::Claimant::of_group(0)});
  expect_found("the wait queue is wrong");
  parts.backlog.update(parts.jobs.at(waiting));
}

TEST_F(Consistency, NoticesAReservationThatTheQueueStillCounts) {
  parts.allocator.unreserve(parts.allocator.reservations().begin()->first);
  expect_found("the wait queue is wrong");
  parts.backlog.update(parts.jobs.at(waiting));
}

}  // namespace
}  // namespace berth::test
