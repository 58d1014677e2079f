// What a node does to devices before and after a container, and what it remembers of them.

#include "core/check/invariants.hpp"
#include "core/model/device_choice.hpp"
#include "core/node/node.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

constexpr const char* kJob = "1.0.0.1";
constexpr const char* kNextJob = "2.0.0.1";
constexpr std::int64_t kHoldMs = 1000;

/// A node with the FPGAs a and b. The test plays scheduler, machine and plugin.
class Preparing : public testing::Test {
 protected:
  Preparing() {
    for (auto& card : cards) {
      card.set_kind("fpga");
      card.set_programmable(true);
    }
    restart();
  }

  void TearDown() override { EXPECT_THAT(find_violations(store.records()), IsEmpty()); }

  /// Also notes what the scheduler is told.
  NodeStep apply(NodeStep step) {
    store.commit(step.writes);
    for (const auto& send : actions_of<Send>(step)) {
      if (send.envelope.has_node_status()) status = send.envelope.node_status();
      if (send.envelope.has_container_report()) report = send.envelope.container_report();
    }
    return step;
  }

  NodeStep restart() {
    NodeStep first;
    node = std::make_unique<Node>(settings, store.live_records(), std::vector<Evidence>(), first);
    apply(first);
    const auto hello = only(actions_of<Send>(apply(node->on_connected({}, {})))).envelope;
    link = Link({}, hello.epoch());
    return discover();
  }

  NodeStep discover(std::int64_t at = 1) {
    auto found = discovery(cards);
    found.set_found_at(at);
    found.set_fault_hold_ms(kHoldMs);
    for (auto& card : cards) card.clear_fault();
    return apply(node->on_discovery(found));
  }

  NodeStep tell(const pb::Envelope& envelope) {
    return apply(node->on_message({}, link.send(envelope).envelope, {}));
  }

  NodeStep launch(const char* id, const std::vector<std::string>& devices, const char* bitstream) {
    pb::Envelope envelope;
    auto& assigned = *envelope.mutable_launch()->mutable_assignment() = assignment(id, devices);
    for (auto& share : *assigned.mutable_devices()) share.set_kind("fpga");
    envelope.mutable_launch()->set_bitstream(bitstream);
    return tell(envelope);
  }

  /// Launches a container whose bitstream has this hash.
  NodeStep load(const char* id, const std::vector<std::string>& devices, const char* sha256) {
    const auto read = only(actions_of<ReadBitstream>(launch(id, devices, "matrix")));
    return apply(node->on_bitstream_read(read.id, Bitstream{"copy", sha256}));
  }

  NodeStep done(WorkOnDevice order, const char* error = "") {
    order.work.set_error(error);
    return apply(node->on_work_done(order.work));
  }

  NodeStep stop() {
    pb::Envelope envelope;
    *envelope.mutable_stop()->mutable_container() = to_ref(container(kJob));
    return tell(envelope);
  }

  NodeStep end_job() {
    return apply(node->on_shim_gone({.id = container(kJob),
                                     .manifest = Manifest{assignment(kJob, {"a"}), "boot-1", {}},
                                     .exit = exited(3)}));
  }

  void run_a_job_with(const char* sha256) {
    ASSERT_TRUE(starts(done(work_in(load(kJob, {"a"}, sha256)))));
    end_job();
  }

  void resume(const std::string& device) {
    pb::Envelope envelope;
    envelope.mutable_recheck()->set_device(device);
    EXPECT_THAT(actions_of<Rediscover>(tell(envelope)), SizeIs(1));
  }

  static WorkOnDevice work_in(const NodeStep& step) { return only(actions_of<WorkOnDevice>(step)); }
  static bool starts(const NodeStep& step) { return !actions_of<StartContainer>(step).empty(); }
  [[nodiscard]] std::string bitstream_on(int card) const {
    return attribute_of(status.devices(card), kBitstreamAttribute);
  }

  NodeSettings settings{"n", "first", "boot-1", machine(0), {"static"}};
  std::vector<pb::FoundDevice> cards{gpu("a", 0), gpu("b", 1)};
  MemoryStore store;
  std::unique_ptr<Node> node;
  Link link{{}, 0};
  pb::NodeStatus status;
  pb::ContainerReport report;
};

TEST_F(Preparing, CardsAreProgrammedSideBySideAndTheJobWaitsForTheLast) {
  const auto orders = actions_of<WorkOnDevice>(load(kJob, {"a", "b"}, "1111"));
  ASSERT_THAT(orders, SizeIs(2));
  EXPECT_EQ(orders[0].work.bitstream_file(), "copy");
  EXPECT_EQ(report.note(), "programming a with matrix, programming b with matrix");

  EXPECT_FALSE(starts(done(orders[1])));
  EXPECT_FALSE(starts(done(orders[1]))) << "a repeated answer counts once";
  EXPECT_EQ(report.note(), "programming a with matrix");
  EXPECT_EQ(bitstream_on(0), "");
  EXPECT_EQ(bitstream_on(1), "1111");

  const auto last = done(orders[0]);
  EXPECT_TRUE(starts(last));
  EXPECT_EQ(only(actions_of<DropBitstream>(last)).file, "copy");
}

TEST_F(Preparing, ABitstreamSurvivesARestartAndIsNotLoadedAgain) {
  run_a_job_with("1111");
  restart();
  EXPECT_EQ(bitstream_on(0), "1111");
  EXPECT_EQ(work_in(load(kNextJob, {"a", "b"}, "1111")).work.device().id(), "b");
}

TEST_F(Preparing, UnknownIsStoredWithTheOrderToProgram) {
  run_a_job_with("1111");
  EXPECT_EQ(work_in(load(kNextJob, {"a"}, "2222")).work.action(), pb::DeviceWork::PROGRAM);
  restart();
  EXPECT_EQ(bitstream_on(0), "");
  EXPECT_FALSE(starts(load(kNextJob, {"a"}, "1111")));
}

TEST_F(Preparing, ARebootForgetsTheBitstream) {
  run_a_job_with("1111");
  settings.boot_id = "boot-2";
  restart();
  EXPECT_EQ(bitstream_on(0), "");
}

TEST_F(Preparing, AJobWithNoBitstreamMayLoadItsOwn) {
  run_a_job_with("1111");
  EXPECT_TRUE(starts(launch(kNextJob, {"a"}, "")));
  EXPECT_EQ(bitstream_on(0), "");
}

TEST_F(Preparing, ACardThatVanishesOrFaultsHoldsNoKnownBitstream) {
  for (const auto& order : actions_of<WorkOnDevice>(load(kJob, {"a", "b"}, "1111"))) done(order);
  cards[0].set_fault("link down");
  const auto vanished = cards.back();
  cards.pop_back();
  discover();
  cards.push_back(vanished);
  discover();
  EXPECT_EQ(bitstream_on(0) + bitstream_on(1), "");
  EXPECT_TRUE(status.devices(1).healthy());
}

TEST_F(Preparing, APluginCannotClaimABitstream) {
  auto& attribute = *cards[0].add_attributes();
  attribute.set_key("image");
  attribute.set_value("1111");
  discover();
  EXPECT_EQ(bitstream_on(0), "");
}

TEST_F(Preparing, AFailureEndsTheAttemptOnlyOnceNoCardIsBeingWritten) {
  const auto orders = actions_of<WorkOnDevice>(load(kJob, {"a", "b"}, "1111"));
  done(orders.at(0), "wrong board");
  EXPECT_FALSE(report.has_result());
  EXPECT_FALSE(starts(done(orders.at(1))));
  EXPECT_EQ(report.result().outcome(), pb::ContainerResult::START_FAILED);
  EXPECT_EQ(report.result().reason(), "programming a failed: wrong board");
  EXPECT_EQ(bitstream_on(0), "");
  EXPECT_TRUE(starts(load(kNextJob, {"b"}, "1111")));
}

TEST_F(Preparing, AnUnreadableBitstreamTouchesNoCard) {
  run_a_job_with("1111");
  launch(kNextJob, {"a"}, "/secret");
  apply(node->on_bitstream_read(container(kNextJob), fail("Permission denied")));
  EXPECT_EQ(report.result().reason(), "Permission denied");
  EXPECT_EQ(bitstream_on(0), "1111");
}

TEST_F(Preparing, AStopLetsProgrammingFinishAndSaysSo) {
  cards[0].set_needs_prepare(true);
  discover();
  const auto order = work_in(load(kJob, {"a"}, "1111"));
  stop();
  EXPECT_EQ(report.note(), "it stops after programming a with matrix");
  launch(kNextJob, {"a"}, "");
  EXPECT_THAT(report.result().reason(), HasSubstr("a is already in use"));

  const auto last = done(order);
  EXPECT_FALSE(starts(last));
  EXPECT_THAT(actions_of<WorkOnDevice>(last), IsEmpty());
  EXPECT_EQ(report.result().outcome(), pb::ContainerResult::STOPPED);
  EXPECT_EQ(bitstream_on(0), "1111");
}

TEST_F(Preparing, AStopDoesNotWaitForABitstreamThatIsStillBeingRead) {
  launch(kJob, {"a"}, "/on/a/dead/server");
  stop();
  EXPECT_EQ(report.result().outcome(), pb::ContainerResult::STOPPED);
  const auto late = apply(node->on_bitstream_read(container(kJob), Bitstream{"copy", "1111"}));
  EXPECT_THAT(actions_of<WorkOnDevice>(late), IsEmpty());
  EXPECT_EQ(only(actions_of<DropBitstream>(late)).file, "copy");
}

TEST_F(Preparing, PrepareComesAfterProgramming) {
  cards[0].set_needs_prepare(true);
  discover();
  const auto second = work_in(done(work_in(load(kJob, {"a"}, "1111"))));
  EXPECT_EQ(second.work.action(), pb::DeviceWork::PREPARE);
  EXPECT_EQ(report.note(), "preparing a");
  EXPECT_TRUE(starts(done(second)));
}

TEST_F(Preparing, TheDeviceAndTheResultWaitForTheCleanUpAlsoThroughARestart) {
  cards[0].set_needs_clean_up(true);
  discover();
  launch(kJob, {"a"}, "");
  EXPECT_EQ(work_in(end_job()).work.action(), pb::DeviceWork::CLEAN_UP);
  EXPECT_FALSE(report.has_result());

  const auto again = work_in(restart());
  EXPECT_FALSE(starts(launch(kNextJob, {"a"}, "")));
  done(again);
  EXPECT_EQ(report.result().exit_code(), 3);
  EXPECT_EQ(report.note(), "");
  EXPECT_THAT(actions_of<WorkOnDevice>(restart()), IsEmpty());
  EXPECT_TRUE(starts(launch("3.0.0.1", {"a"}, "")));
}

TEST_F(Preparing, AFailedCleanUpWithholdsTheDeviceUntilAnAdminResumesIt) {
  cards[0].set_needs_clean_up(true);
  discover();
  launch(kJob, {"a"}, "");
  done(work_in(end_job()), "cannot scrub");
  EXPECT_EQ(report.result().exit_code(), 3);
  restart();
  discover(100 * kHoldMs);
  EXPECT_FALSE(status.devices(0).healthy());
  EXPECT_THAT(status.devices(0).reason(), HasSubstr("cannot scrub"));
  resume("b");
  EXPECT_FALSE(status.devices(0).healthy());
  resume("a");
  EXPECT_TRUE(status.devices(0).healthy());
}

TEST_F(Preparing, AFaultWithholdsOneCardUntilItHasStayedWell) {
  cards[0].set_fault("XID 79");
  discover(kHoldMs);
  EXPECT_THAT(status.devices(0).reason(), StartsWith("XID 79"));
  EXPECT_TRUE(status.devices(1).healthy());

  cards[0].set_healthy(false);
  discover(3 * kHoldMs);
  cards[0].set_healthy(true);
  discover((4 * kHoldMs) - 1);
  EXPECT_FALSE(status.devices(0).healthy());
  discover(4 * kHoldMs);
  EXPECT_TRUE(status.devices(0).healthy());
}

TEST_F(Preparing, AFaultOutlastsARestartButNotAResume) {
  cards[0].set_fault("XID 79");
  discover();
  restart();
  EXPECT_FALSE(status.devices(0).healthy());
  resume("");
  EXPECT_TRUE(status.devices(0).healthy());
}

TEST_F(Preparing, TelemetryIsSentByItselfAndNeverStored) {
  cards[0].mutable_telemetry()->set_temperature_celsius(61);
  const NodeStep step = discover();
  EXPECT_THAT(step.writes, IsEmpty());
  const auto told = only(actions_of<Send>(step)).envelope.telemetry();
  EXPECT_EQ(told.devices().at("a").temperature_celsius(), 61);
  EXPECT_THAT(discover().actions, IsEmpty());

  resume("b");
  EXPECT_EQ(status.devices(0).temperature_celsius(), 61) << "a status has the latest readings too";
  apply(node->on_discovery(failed_discovery()));
  EXPECT_FALSE(status.devices(0).has_temperature_celsius());
}

}  // namespace
}  // namespace berth::test
