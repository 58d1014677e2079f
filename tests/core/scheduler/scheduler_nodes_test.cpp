#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

/// Job 1 is assigned to the one GPU of node "a", which has yet to say anything of it.
class OneAssigned : public SchedulerFixture {
 protected:
  explicit OneAssigned(std::uint32_t retries = 0) {
    join({"a"});
    submit(gpu_job(kWhole, 1, retries));
    held = only(launches("a"));
  }

  static pb::ContainerReport unstarted(const pb::Assignment& stored) {
    pb::ContainerReport report;
    *report.mutable_assignment() = stored;
    report.set_awaiting_launch(true);
    return report;
  }

  void return_with(const Reports& containers) {
    restart();
    join({"a", machine(1), containers});
  }

  pb::Failure refusal_of(const Hello& hello) {
    const auto connection = join(hello);
    EXPECT_TRUE(closed.contains(connection));
    return only(received(connection)).failure();
  }

  pb::Assignment held;
};

using Reconciling = OneAssigned;
using Admitting = OneAssigned;
using Messaging = OneAssigned;

class Silence : public OneAssigned {
 protected:
  Silence() : OneAssigned(1) { start("a", held); }
};

TEST_F(Reconciling, ALaunchThatNeverArrivedIsSentAgain) {
  return_with({});
  EXPECT_THAT(orders("a"), ElementsAre("launch 1.0.0.1 gpu0"));
}

TEST_F(Reconciling, ALaunchThatWasOnlyStoredIsConfirmed) {
  return_with({unstarted(held)});
  EXPECT_THAT(orders("a"), ElementsAre("launch 1.0.0.1 gpu0"));
}

TEST_F(Reconciling, ARunningContainerIsLeftToRunAndKeepsItsDevice) {
  submit(gpu_job(kWhole));
  return_with({running(held)});
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_EQ(state(1), pb::RUNNING);
}

TEST_F(Reconciling, AResultIsTakenOnceAndAcknowledgedEveryTime) {
  return_with({ended(held, exited(42))});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  return_with({ended(held, exited(0))});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_EQ(show(1).status().exit_code(), 42);
}

TEST_F(Reconciling, AStartedContainerWithNoTraceIsLostAndNotStartedAgain) {
  start("a", held);
  return_with({});
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_EQ(state(1), pb::LOST);
  EXPECT_EQ(why(1), "a came back with no trace of it");
}

TEST_F(Reconciling, AMissedCancelIsPassedOn) {
  leave("a");
  cancel(1);
  return_with({running(held)});
  EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 15 grace 10000"));
}

TEST_F(Reconciling, ACancelledLaunchThatNeverArrivedIsDropped) {
  leave("a");
  cancel(1);
  return_with({});
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_EQ(state(1), pb::CANCELLED);
}

TEST_F(Reconciling, AnUnknownContainerIsLeftAloneWithItsDevice) {
  const auto stranger = assignment("99.0.0.1", {"gpu0"});
  join({"b", machine(1), {running(stranger)}});
  submit(gpu_job(kWhole));
  EXPECT_THAT(orders("b"), IsEmpty());
  finish("b", stranger);
  EXPECT_THAT(orders("b"), ElementsAre("stored 99.0.0.1", "launch 2.0.0.1 gpu0"));
}

TEST_F(Reconciling, AnUnknownContainerThatHasGoneFreesItsDevice) {
  join({"b", machine(1), {running(assignment("99.0.0.1", {"gpu0"}))}});
  submit(gpu_job(kWhole));
  join({"b"});
  EXPECT_THAT(orders("b"), ElementsAre("launch 2.0.0.1 gpu0"));
}

TEST_F(Reconciling, AnUnknownLaunchIsNotConfirmed) {
  join({"b", machine(1), {unstarted(assignment("99.0.0.1", {"gpu0"}))}});
  EXPECT_THAT(orders("b"), ElementsAre("stop 99.0.0.1 signal 9 grace 0"));
}

TEST_F(Reconciling, AnotherNodeCannotEndTheAttempt) {
  join({"b", machine(1), {ended(held, exited(1))}});
  EXPECT_EQ(state(1), pb::PENDING);
}

TEST_F(Reconciling, AReplacedStateFolderLosesItsWorkWhichIsStoppedIfItReturns) {
  leave("a");
  const auto early = join({.name = "a", .instance = "second"});
  EXPECT_THAT(only(received(early)).failure().message(), HasSubstr("remove-node a --force"));
  EXPECT_NE(state(1), pb::LOST);

  pass(11min);
  join({.name = "a", .instance = "second"});
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_EQ(state(1), pb::LOST);
  return_with({running(held)});
  EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
}

TEST_F(Silence, ASilentNodeGetsNoNewWork) {
  finish("a", held);
  pass(10s);
  EXPECT_FALSE(closed.contains(link("a").connection()));
  pass(1ms);
  EXPECT_TRUE(closed.contains(link("a").connection()));
  submit(gpu_job(kWhole));
  EXPECT_THAT(launches("a"), IsEmpty());
}

TEST_F(Silence, HeartbeatsKeepANodeOnlineAndAreEchoed) {
  pb::Envelope heartbeat;
  heartbeat.mutable_heartbeat();
  for (int i = 0; i < 100; ++i) {
    pass(9s);
    say("a", heartbeat);
  }
  EXPECT_THAT(orders("a"), SizeIs(100));
  EXPECT_EQ(state(1), pb::RUNNING);
}

TEST_F(Silence, WorkIsGivenUpOnlyAfterTenMinutesOfUptime) {
  leave("a");
  pass(9min);
  restart();
  pass(10min);
  EXPECT_EQ(state(1), pb::RUNNING);
  EXPECT_EQ(why(1), "a is offline; its work is given up after 10m of silence");
  pass(1ms);
  EXPECT_EQ(show(1).tasks(0).reason(),
            "waiting for attempt 2, after: a was silent for more than 10m");
}

TEST_F(Silence, ASupersededAttemptIsStoppedAndItsReportChangesNothing) {
  pass(11min);
  join({"b"});
  const auto second = only(launches("b"));
  submit(gpu_job(kWhole));
  for (int i = 0; i < 2; ++i) {  // The order may be lost, so each return brings it again.
    return_with({running(held)});
    EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
  }
  finish("a", held, exited(0));
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1", "launch 2.0.0.1 gpu0"));
  EXPECT_EQ(state(1), pb::PENDING);
  join({"b", machine(1), {ended(second, exited(7))}});
  EXPECT_EQ(show(1).status().exit_code(), 7);
}

TEST_F(Admitting, ASecondLiveNodeOfTheSameNameIsRefused) {
  EXPECT_THAT(refusal_of({.name = "a", .instance = "second"}).message(),
              StartsWith("another node named a is connected"));
  finish("a", held);
  EXPECT_EQ(state(1), pb::SUCCEEDED);
}

TEST_F(Admitting, UsersOtherClustersAndBadNamesAreRefused) {
  EXPECT_EQ(refusal_of({.name = "b", .caller = kAlice}).code(), pb::Failure::DENIED);
  EXPECT_THAT(refusal_of({.name = "b", .cluster_id = "other"}).message(),
              HasSubstr("belongs to cluster other and this is cluster cluster-a"));
  EXPECT_EQ(refusal_of({.name = "../b"}).code(), pb::Failure::INVALID);
  EXPECT_THAT(store.records("live/node/"), SizeIs(1));
}

TEST_F(Admitting, AnOldEpochIsRefusedAlsoAfterARestart) {
  join({.name = "a", .epoch = 9});
  restart();
  EXPECT_EQ(refusal_of({.name = "a", .epoch = 9}).last_epoch(), 9U);
}

TEST_F(Admitting, AClientThatWaitsForAJobCannotBecomeANode) {
  const auto connection = connect(kAdmin);
  deliver(connection, waiting_for(1));
  pb::Envelope hello;
  hello.mutable_node_hello()->set_name("b");
  deliver(connection, hello);
  EXPECT_EQ(only(received(connection)).failure().code(), pb::Failure::INVALID);
}

TEST_F(Messaging, ANodeIsToldItsDrainedDevicesAtEachChangeAndEachHello) {
  join({"a", machine(2)});
  const auto drained = [&] {
    std::vector<std::string> lists;
    for (const auto& message : received(link("a").connection())) {
      if (message.has_drained_devices())
        lists.push_back(fmt::to_string(fmt::join(message.drained_devices().devices(), ",")));
      if (message.has_recheck()) lists.emplace_back("recheck");
    }
    return lists;
  };
  EXPECT_THAT(drained(), ElementsAre(""));
  pb::Envelope request;
  request.mutable_drain()->set_node("a");
  request.mutable_drain()->set_device("gpu1");
  ask(request, kAdmin);
  EXPECT_THAT(drained(), ElementsAre("gpu1"));
  restart();
  join({"a", machine(2)});
  EXPECT_THAT(drained(), ElementsAre("gpu1"));
  request.mutable_drain()->set_resume(true);
  ask(request, kAdmin);
  EXPECT_THAT(drained(), ElementsAre("", "recheck"));
}

TEST_F(Messaging, ANewConnectionEndsTheOldOne) {
  core::Link old = link("a");
  join({"a", machine(1), {running(held)}});
  EXPECT_TRUE(closed.contains(old.connection()));
  const auto late = old.send(reporting(ended(held, exited(1)))).envelope;
  deliver(old.connection(), late);
  deliver(link("a").connection(), late);
  scheduler.on_disconnected(old.connection(), now);
  EXPECT_EQ(state(1), pb::RUNNING);
  finish("a", held);
  EXPECT_EQ(state(1), pb::SUCCEEDED);
}

TEST_F(Messaging, ARepeatedMessageIsDropped) {
  const auto result = link("a").send(reporting(ended(held, exited(0))));
  deliver(result.connection, result.envelope);
  deliver(result.connection, result.envelope);
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_THAT(closed, IsEmpty());
}

TEST_F(Messaging, ALostMessageBreaksTheConnection) {
  link("a").send(reporting(running(held)));
  finish("a", held);
  EXPECT_TRUE(closed.contains(link("a").connection()));
  EXPECT_EQ(state(1), pb::PENDING);
}

TEST_F(Reconciling, RecordsThatDoNotFitTogetherAreRefused) {
  const auto error_without = [&](pb::Record::KindCase kind) {
    auto records = store.live_records();
    std::erase_if(records, [&](const pb::Record& record) { return record.kind_case() == kind; });
    return error_of(core::Scheduler::load({}, core::make_best_fit(), records));
  };
  EXPECT_EQ(error_without(pb::Record::kCluster), "the cluster's record is missing");
  EXPECT_EQ(error_without(pb::Record::kJob), "job 1 has a status but no matching description");
  EXPECT_EQ(error_without(pb::Record::kNode), "task 0 of job 1 belongs to no known job or node");
}

using WildNumbers = SchedulerFixture;

TEST_F(WildNumbers, OfANodeAreBroughtIntoBounds) {
  pb::NodeStatus status = machine(1);
  status.set_cpu(INT64_MAX);
  status.set_memory_bytes(INT64_MIN);
  *status.add_devices() = status.devices(0);
  join({"a", status});
  pb::Envelope request;
  request.mutable_list_nodes();
  const pb::NodeStatus seen = ask(request).node_list().nodes(0).status();
  EXPECT_EQ(seen.cpu(), kMaxAmount);
  EXPECT_EQ(seen.memory_bytes(), 0);
  EXPECT_THAT(seen.devices(), SizeIs(1));

  const auto job = submit(gpu_job(kWhole));
  pb::ContainerResult result = exited(0);
  result.set_ended_at(INT64_MIN);
  finish("a", only(launches("a")), result);
  EXPECT_EQ(show(job).tasks(0).attempts(0).result().ended_at(), now.wall_ms);
}

TEST_F(WildNumbers, OfStrayContainersNeverAddUpToFreeRoom) {
  join({"a"});
  for (std::uint32_t index = 0; index < 4096; ++index) {
    pb::Assignment stray = assignment(fmt::format("99.0.{}.1", index), {"gpu0"}, -kWhole);
    stray.set_cpu(0);
    stray.set_memory_bytes(kMaxBytes);
    start("a", stray);
  }
  pb::JobSpec with_memory = gpu_job(0);
  with_memory.mutable_groups(0)->mutable_resources()->set_memory_bytes(kMiB);
  submit(with_memory);
  submit(gpu_job(kWhole));
  EXPECT_THAT(launches("a"), IsEmpty());
}

TEST_F(WildNumbers, TelemetryIsShownWithinBoundsAndNotStored) {
  join({"a", machine(1)});
  pb::Envelope told;
  (*told.mutable_telemetry()->mutable_devices())["gpu0"].set_utilization_percent(1e300);
  (*told.mutable_telemetry()->mutable_devices())["unknown"].set_power_watts(1);
  say("a", told);
  pb::Envelope request;
  request.mutable_list_nodes();
  const pb::NodeStatus shown = ask(request).node_list().nodes(0).status();
  ASSERT_THAT(shown.devices(), SizeIs(1));
  EXPECT_EQ(shown.devices(0).utilization_percent(), 100);
  restart();
  EXPECT_FALSE(ask(request).node_list().nodes(0).status().devices(0).has_utilization_percent());
}

TEST_F(WildNumbers, AContainerWithAnExecutorsIdIsIgnored) {
  const auto report = running(assignment("99.1000.0.1", {"gpu0"}));
  join({.name = "a", .containers = {report}});
  say("a", reporting(report));
  reload();
  submit(gpu_job(kWhole));
  EXPECT_THAT(launches("a"), SizeIs(1));
}

TEST_F(WildNumbers, AReportFreesOnlyTheDevicesThatItReleases) {
  join({"a", machine(2)});
  submit(gpu_job(2 * kWhole));
  pb::ContainerReport report = running(only(launches("a")));
  report.mutable_assignment()->clear_devices();
  report.add_released("gpu1");
  say("a", reporting(report));
  submit(gpu_job(kWhole, 2));
  EXPECT_THAT(orders("a"), ElementsAre("launch 2.0.0.1 gpu1"));
}

}  // namespace
}  // namespace berth::test
