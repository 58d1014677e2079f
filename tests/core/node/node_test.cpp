#include "core/node/node.hpp"

#include "tests/core/node/driven_node.hpp"

namespace berth::test {
namespace {

using namespace core;
using namespace std::chrono_literals;

constexpr const char* kFirst = "1.0.0.1";
constexpr const char* kSecond = "2.0.0.1";

/// What the first container leaves while it runs on gpu0.
Evidence alive() {
  return {.id = container(kFirst),
          .shim_alive = true,
          .processes_alive = true,
          .manifest = Manifest{assignment(kFirst, {"gpu0"}), "boot-1", {}}};
}

Evidence without_shim() {
  Evidence evidence = alive();
  evidence.shim_alive = false;
  return evidence;
}

Evidence without_manifest() {
  Evidence evidence = alive();
  evidence.manifest.reset();
  return evidence;
}

Evidence dead(std::optional<pb::ContainerResult> exit = std::nullopt) {
  Evidence evidence = without_shim();
  evidence.processes_alive = false;
  evidence.exit = std::move(exit);
  return evidence;
}

Evidence nothing() {
  return {.id = container(kFirst)};
}

pb::ContainerRecord stored_record() {
  pb::ContainerRecord record;
  *record.mutable_assignment() = assignment(kFirst, {"gpu0"});
  record.set_boot_id("boot-1");
  return record;
}

TEST(Judging, EveryRowOfTheRecoveryTable) {
  const auto record = stored_record();
  EXPECT_EQ(judge(&record, alive(), "boot-1").finding, Finding::alive);
  EXPECT_EQ(judge(&record, without_manifest(), "boot-1").finding, Finding::alive);
  EXPECT_EQ(judge(&record, dead(exited(1)), "boot-1").finding, Finding::ended);
  EXPECT_EQ(judge(&record, dead(exited(1)), "boot-2").finding, Finding::ended);
  EXPECT_EQ(judge(&record, nothing(), "boot-1").finding, Finding::never_started);
  EXPECT_EQ(judge(&record, nothing(), "boot-2").finding, Finding::gone);
  EXPECT_EQ(judge(&record, dead(), "boot-1").finding, Finding::gone);
  EXPECT_EQ(judge(&record, without_shim(), "boot-1").finding, Finding::shim_dead);
  EXPECT_EQ(judge(nullptr, alive(), "boot-1").finding, Finding::unstored);
  EXPECT_EQ(judge(nullptr, without_manifest(), "boot-1").finding, Finding::owner_unknown);
  EXPECT_EQ(judge(nullptr, dead(exited(1)), "boot-1").finding, Finding::ended);
  EXPECT_EQ(judge(nullptr, nothing(), "boot-1").finding, Finding::debris);
}

TEST(Judging, AnySignOfAStartRulesOutASecond) {
  auto record = stored_record();
  Evidence damaged = nothing();
  damaged.manifest_damaged = true;
  EXPECT_EQ(judge(&record, damaged, "boot-1").finding, Finding::gone);
  record.set_started(true);
  EXPECT_EQ(judge(&record, nothing(), "boot-1").finding, Finding::gone);
}

TEST(Judging, AnExitFreesNothingWhileProcessesRemain) {
  const auto record = stored_record();
  Evidence lingering = without_shim();
  lingering.exit = exited(0);
  EXPECT_FALSE(judge(&record, lingering, "boot-1").record.has_result());
}

TEST(Judging, ThePlanCoversWhatAnyWitnessKnows) {
  const auto plan = plan_recovery({stored_record()}, {{.id = container(kSecond)}}, "boot-1");
  ASSERT_THAT(plan, SizeIs(2));
  EXPECT_EQ(plan[0].finding, Finding::never_started);
  EXPECT_EQ(plan[1].finding, Finding::debris);
}

/// A node with two GPUs.
class Nodes : public DrivenNode {
 protected:
  Nodes() {
    restart({});
    connect();
    discover();
  }

  NodeStep discover() {
    return apply(node->on_discovery(discovery({gpu("gpu0", 0), gpu("gpu1", 1)})));
  }

  using DrivenNode::launch;
  NodeStep launch() { return launch(assignment(kFirst, {"gpu0"})); }

  NodeStep stop() { return DrivenNode::stop(kFirst); }

  NodeStep acknowledge() {
    pb::Envelope envelope;
    *envelope.mutable_result_stored() = to_ref(container(kFirst));
    return tell(envelope);
  }

  /// "started", or why a launch on the device is refused.
  std::string try_on(const std::string& device) {
    return outcome_of(assignment(fmt::format("{}.0.0.1", ++last_probe_), {device}));
  }

  std::string outcome_of(const pb::Assignment& wanted) {
    const auto step = launch(wanted);
    if (!actions_of<StartContainer>(step).empty()) return "started";
    EXPECT_EQ(result_in(step).outcome(), pb::ContainerResult::REFUSED);
    return result_in(step).reason();
  }

  const DeviceRules gpu0_rules{{{false, kGpuMajor, 0}}, {{false, kGpuMajor, 1}}, {}};

 private:
  int last_probe_ = 100;
};

TEST_F(Nodes, ALaunchIsStoredInTheStepThatStartsIt) {
  const auto step = launch();
  ASSERT_THAT(step.writes, SizeIs(2));
  EXPECT_EQ(id_of(step.writes[0].record.container().assignment()), container(kFirst));
  EXPECT_EQ(step.writes[1].record.node_self().highest_job(), 1U);
  const auto start = only(actions_of<StartContainer>(step));
  EXPECT_EQ(start.rules, gpu0_rules);
  EXPECT_THAT(start.environment, Contains("CUDA_VISIBLE_DEVICES=gpu0"));
}

TEST_F(Nodes, AJobsFilesAreKeptAsLongAsItHasAContainer) {
  const auto files_of = [&](const std::string& id) {
    return only(actions_of<StartContainer>(launch(assignment(id, {})))).files;
  };
  launch();
  pb::Envelope repeat;
  *repeat.mutable_launch()->mutable_assignment() = assignment(kFirst, {"gpu0"});
  repeat.mutable_launch()->add_files()->set_path("script");
  tell(repeat);
  EXPECT_EQ(files_of(kSecond), nullptr);
  apply(node->on_shim_gone(dead(exited(0))));
  const std::weak_ptr kept = files_of("1.0.1.1");
  acknowledge();
  ASSERT_FALSE(kept.expired());
  EXPECT_EQ(kept.lock()->at(0).path(), "script");

  EXPECT_EQ(result_in(apply(node->on_port_taken(container("1.0.1.1")))).outcome(),
            pb::ContainerResult::REFUSED);
  pb::Envelope stored;
  *stored.mutable_result_stored() = to_ref(container("1.0.1.1"));
  tell(stored);
  EXPECT_TRUE(kept.expired());
}

TEST_F(Nodes, ARepeatedLaunchStartsNothing) {
  launch();
  EXPECT_THAT(launch().actions, IsEmpty());
  restart({alive()});
  connect();
  discover();
  EXPECT_THAT(launch().actions, IsEmpty());
  apply(node->on_shim_gone(dead(exited(0))));
  EXPECT_THAT(launch().actions, IsEmpty());
}

TEST_F(Nodes, TheNodeHasTheLastWord) {
  EXPECT_EQ(outcome_of(assignment("1.0.0.1", {"gpu0"}, 7000)), "started");
  EXPECT_EQ(outcome_of(assignment("2.0.0.1", {"gpu0"}, 3001)),
            "a refused it: gpu0 is already in use");
  EXPECT_EQ(outcome_of(assignment("3.0.0.1", {"gpu0"}, 3000)), "started");
  EXPECT_THAT(outcome_of(assignment("4.0.0.1", {"gpu1", "gpu1"})), HasSubstr("already in use"));
  EXPECT_THAT(try_on("gpu9"), HasSubstr("there is no device gpu9"));
  auto greedy = assignment("5.0.0.1", {});
  greedy.set_cpu(63 * kWhole);
  EXPECT_THAT(outcome_of(greedy), HasSubstr("not enough cpu"));
  auto as_root = assignment("6.0.0.1", {});
  as_root.mutable_user()->set_uid(0);
  EXPECT_THAT(outcome_of(as_root), HasSubstr("allow_root_jobs"));
  apply(node->on_discovery(failed_discovery()));
  EXPECT_THAT(try_on("gpu1"), HasSubstr("gpu1 is unhealthy"));
}

TEST_F(Nodes, AResultIsRepeatedUntilItIsAcknowledged) {
  launch();
  EXPECT_THAT(acknowledge().actions, IsEmpty());
  EXPECT_EQ(result_in(apply(node->on_shim_gone(dead(exited(42))))).exit_code(), 42);
  restart({});
  EXPECT_EQ(connect().containers().at(0).result().exit_code(), 42);
  EXPECT_THAT(actions_of<RetireContainer>(acknowledge()), SizeIs(1));
  restart({});
  EXPECT_THAT(connect().containers(), IsEmpty());
}

TEST_F(Nodes, ALiveContainerIsAdoptedWithItsRulesBeforeAnyPluginAnswers) {
  launch();
  const auto first = restart({alive()});
  EXPECT_EQ(only(actions_of<ApplyRules>(first)).rules, gpu0_rules);
  EXPECT_FALSE(only(actions_of<WatchContainer>(first)).needs_shim);
  EXPECT_TRUE(connect().status().discovering());
  EXPECT_THAT(actions_of<ApplyRules>(discover()), IsEmpty());
  EXPECT_THAT(try_on("gpu0"), HasSubstr("already in use"));
  EXPECT_THAT(actions_of<StopContainer>(stop()), SizeIs(1));
}

TEST_F(Nodes, RulesAreReappliedAlthoughAPluginHasNeverWorked) {
  store = {};
  settings.plugins.emplace_back("nvidia");
  restart({});
  connect();
  discover();
  apply(node->on_discovery(failed_discovery("nvidia")));
  launch();
  EXPECT_EQ(only(actions_of<ApplyRules>(restart({alive()}))).rules, gpu0_rules);
}

TEST_F(Nodes, AnExitWhileTheNodeWasDownIsReportedTruly) {
  launch();
  restart({dead(exited(42))});
  EXPECT_EQ(connect().containers().at(0).result().exit_code(), 42);
  discover();
  EXPECT_EQ(try_on("gpu0"), "started");
}

TEST_F(Nodes, AStoredLaunchWaitsForTheSchedulerAndForItsDevices) {
  launch();
  EXPECT_THAT(actions_of<StartContainer>(restart({})), IsEmpty());
  EXPECT_TRUE(connect().containers().at(0).awaiting_launch());
  EXPECT_THAT(actions_of<StartContainer>(discover()), IsEmpty());
  EXPECT_THAT(try_on("gpu0"), HasSubstr("already in use"));

  restart({});
  connect();
  EXPECT_THAT(actions_of<StartContainer>(launch()), IsEmpty());
  EXPECT_THAT(actions_of<StartContainer>(discover()), SizeIs(1));
}

TEST_F(Nodes, AStoppedLaunchNeverStarts) {
  restart({});
  connect();
  launch();
  EXPECT_EQ(result_in(stop()).outcome(), pb::ContainerResult::STOPPED);
  EXPECT_THAT(actions_of<StartContainer>(discover()), IsEmpty());
}

TEST_F(Nodes, ARebootLosesTheContainer) {
  launch();
  settings.boot_id = "boot-2";
  restart({});
  const auto result = connect().containers().at(0).result();
  EXPECT_EQ(result.reason(), "exit code unknown: the node rebooted");
  EXPECT_FALSE(result.has_exit_code());
}

TEST_F(Nodes, WithoutItsShimAContainerKeepsItsDeviceUntilItsProcessesEnd) {
  launch();
  EXPECT_TRUE(only(actions_of<WatchContainer>(node->on_shim_gone(without_shim()))).needs_shim);
  EXPECT_TRUE(only(actions_of<WatchContainer>(restart({without_shim()}))).needs_shim);
  connect();
  discover();
  EXPECT_THAT(try_on("gpu0"), HasSubstr("already in use"));
  EXPECT_EQ(result_in(apply(node->on_shim_gone(dead()))).reason(),
            "exit code unknown: its shim was killed");
  EXPECT_EQ(try_on("gpu0"), "started");
}

TEST_F(Nodes, AfterALostStoreTheManifestSaysWhatIsHeld) {
  store = {};
  EXPECT_THAT(actions_of<ApplyRules>(restart({alive()})), IsEmpty());
  connect();
  EXPECT_THAT(actions_of<ApplyRules>(apply(node->on_discovery(failed_discovery()))), IsEmpty());
  EXPECT_THAT(actions_of<ApplyRules>(restart({alive()})), IsEmpty());
  connect();
  EXPECT_EQ(only(actions_of<ApplyRules>(discover())).rules, gpu0_rules);
  EXPECT_THAT(try_on("gpu0"), HasSubstr("already in use"));
  EXPECT_EQ(try_on("gpu1"), "started");
}

TEST_F(Nodes, AContainerOfUnknownDevicesWithholdsAllUntilItEnds) {
  EXPECT_THAT(actions_of<ApplyRules>(restart({without_manifest()})), IsEmpty());
  connect();
  EXPECT_THAT(actions_of<ApplyRules>(discover()), IsEmpty());
  EXPECT_EQ(try_on("gpu1"),
            "a refused it: gpu1 is withheld: container 1.0.0.1 runs with no record of its devices");
  apply(node->on_shim_gone(nothing()));
  EXPECT_EQ(try_on("gpu1"), "started");
}

TEST_F(Nodes, DebrisIsRemovedAndNotReported) {
  EXPECT_THAT(actions_of<RetireContainer>(restart({nothing()})), SizeIs(1));
  EXPECT_THAT(connect().containers(), IsEmpty());
}

TEST_F(Nodes, ProcessesThatCannotBeKilledWithholdTheWholeCard) {
  launch(assignment(kFirst, {"gpu0"}, 2500));
  apply(node->on_stuck(container(kFirst)));
  EXPECT_THAT(outcome_of(assignment(kSecond, {"gpu0"}, 2500)), HasSubstr("cannot be killed"));
  apply(node->on_shim_gone(dead(exited(0))));
  EXPECT_EQ(try_on("gpu0"), "started");
}

TEST_F(Nodes, AFailedStartGivesItsReasonAndFreesTheDevice) {
  launch();
  const auto result = result_in(apply(node->on_start_failed(container(kFirst), "no cgroup")));
  EXPECT_EQ(result.exit_code(), 125);
  EXPECT_EQ(result.reason(), "no cgroup");
  EXPECT_EQ(try_on("gpu0"), "started");
}

TEST_F(Nodes, ANewCardIsDeniedToRunningContainers) {
  launch();
  const auto step =
      apply(node->on_discovery(discovery({gpu("gpu0", 0), gpu("gpu1", 1), gpu("gpu2", 2)})));
  EXPECT_THAT(only(actions_of<ApplyRules>(step)).rules.denied,
              Contains(DeviceNumber{false, kGpuMajor, 2}));
}

TEST_F(Nodes, ClusterEpochAndRepairsSurviveARestart) {
  pb::Envelope welcome;
  welcome.mutable_welcome()->set_cluster_id("cluster-a");
  tell(welcome);
  apply(node->on_rules_repaired(container(kFirst), "the filter was gone"));
  restart({});
  const auto hello = connect();
  EXPECT_EQ(hello.cluster_id(), "cluster-a");
  EXPECT_EQ(hello.status().rule_repairs(), 1U);
  EXPECT_EQ(epoch, 2U);
}

TEST_F(Nodes, AnEpochThatIsTooOldIsRaised) {
  pb::Envelope refusal;
  refusal.mutable_failure()->set_last_epoch(40);
  tell(refusal);
  connect();
  EXPECT_EQ(epoch, 41U);
}

/// Or a late hello from before the loss would be taken for news, and what began since for lost.
TEST_F(Nodes, EpochsGoOnRisingAfterTheStoreIsLost) {
  for (const std::int64_t wall_ms : {1000, 1100, 1200}) connect({.wall_ms = wall_ms});
  const std::uint64_t before = epoch;
  store = MemoryStore();
  restart({});
  connect({.wall_ms = 1300});
  EXPECT_GT(epoch, before);
}

TEST_F(Nodes, EpochsGoOnRisingWhenTheClockIsSetBack) {
  connect({.wall_ms = 1000});
  const std::uint64_t before = epoch;
  connect({.wall_ms = 500});
  EXPECT_GT(epoch, before);
}

TEST_F(Nodes, SilenceOrALostMessageEndsTheConnection) {
  EXPECT_THAT(actions_of<Close>(node->on_tick({.uptime = 10s})), IsEmpty());
  EXPECT_THAT(actions_of<Close>(node->on_tick({.uptime = 11s})), SizeIs(1));
  connect();
  link.send({});
  const auto step = launch();
  EXPECT_THAT(actions_of<Close>(step), SizeIs(1));
  EXPECT_THAT(actions_of<StartContainer>(step), IsEmpty());
}

TEST_F(Nodes, AFolderIsKeptWhileItsRecordCannotBeErased) {
  launch();
  restart({alive()});
  node->on_disk(Disk::unwritable);
  connect();
  EXPECT_EQ(result_in(node->on_shim_gone(dead(exited(3)))).exit_code(), 3);
  EXPECT_THAT(actions_of<RetireContainer>(acknowledge()), IsEmpty());

  restart({dead(exited(3))});
  EXPECT_EQ(connect().containers(0).result().exit_code(), 3);
  EXPECT_THAT(actions_of<RetireContainer>(acknowledge()), SizeIs(1));
}

TEST_F(Nodes, AStoredContainerThatIsConfirmedWithOtherDevicesGetsThose) {
  launch(assignment(kFirst, {"gpu1"}));
  restart({});
  connect();
  discover();
  EXPECT_EQ(only(actions_of<StartContainer>(launch())).rules, gpu0_rules);
  EXPECT_NE(try_on("gpu0"), "started");
  EXPECT_EQ(try_on("gpu1"), "started");
}

}  // namespace
}  // namespace berth::test
