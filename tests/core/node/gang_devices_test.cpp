// What a node does with the devices of a gang whose tasks may open one another's.

#include "core/model/peers.hpp"
#include "tests/core/node/driven_node.hpp"

namespace berth::test {
namespace {

using namespace core;

/// A node with three cards. The gang's first task has gpu0, and its second has gpu1.
class GangDevices : public DrivenNode {
 protected:
  GangDevices() {
    make_peers({&first, &second});
    restart({});
    connect();
    discover();
  }

  NodeStep discover() { return apply(node->on_discovery(discovery(cards))); }

  void need_clean_up() {
    for (auto& card : cards) card.set_needs_clean_up(true);
    discover();
  }

  static std::vector<std::string> worked_on(const NodeStep& step) {
    std::vector<std::string> ids;
    for (const auto& order : actions_of<WorkOnDevice>(step))
      ids.push_back(order.work.device().id());
    std::ranges::sort(ids);
    return ids;
  }

  /// Answers all the step's work, and returns what follows from the last answer.
  NodeStep do_work(const NodeStep& step) {
    NodeStep last;
    for (const auto& order : actions_of<WorkOnDevice>(step))
      last = apply(node->on_work_done(order.work));
    return last;
  }

  static DeviceNumber card(std::uint32_t minor_number) { return {false, kGpuMajor, minor_number}; }

  std::vector<pb::FoundDevice> cards{gpu("gpu0", 0), gpu("gpu1", 1), gpu("gpu2", 2)};
  pb::Assignment first = assignment("1.0.0.1", {"gpu0"});
  pb::Assignment second = assignment("1.0.1.1", {"gpu1"});
};

TEST_F(GangDevices, ATaskMayOpenAndClaimsItsPeersDevice) {
  const auto start = only(actions_of<StartContainer>(launch(first)));
  EXPECT_EQ(start.rules, (DeviceRules{{card(0), card(1)}, {card(2)}, {}}));
  EXPECT_THAT(start.own_devices, ElementsAre(card(0), card(1)));
  EXPECT_THAT(actions_of<StartContainer>(launch(second)), SizeIs(1));
}

TEST_F(GangDevices, ATaskIsRefusedIfAnotherJobHasItsPeersDevice) {
  launch(assignment("2.0.0.1", {"gpu1"}));
  EXPECT_EQ(result_in(launch(first)).reason(), "a refused it: gpu1 is already in use");
}

TEST_F(GangDevices, NoOtherJobGetsAPeersDeviceBeforeOrAfterThatPeer) {
  launch(first);
  EXPECT_EQ(result_in(launch(assignment("2.0.0.1", {"gpu1"}))).outcome(),
            pb::ContainerResult::REFUSED);
  launch(second);
  EXPECT_EQ(result_in(end("1.0.1.1")).exit_code(), 0);
  EXPECT_EQ(result_in(launch(assignment("3.0.0.1", {"gpu1"}))).outcome(),
            pb::ContainerResult::REFUSED);
  end("1.0.0.1");
  EXPECT_THAT(actions_of<StartContainer>(launch(assignment("4.0.0.1", {"gpu1"}))), SizeIs(1));
}

TEST_F(GangDevices, TheManifestAloneKeepsAPeersDevice) {
  store = {};
  restart({running(first)});
  connect();
  EXPECT_EQ(only(actions_of<ApplyRules>(discover())).rules,
            (DeviceRules{{card(0), card(1)}, {card(2)}, {}}));
  EXPECT_EQ(result_in(launch(assignment("2.0.0.1", {"gpu1"}))).outcome(),
            pb::ContainerResult::REFUSED);
}

TEST_F(GangDevices, TheLastTaskToEndCleansUpEachDeviceOnceBeforeItsResult) {
  need_clean_up();
  launch(first);
  launch(second);
  const NodeStep early = end("1.0.0.1", exited(3));
  EXPECT_THAT(worked_on(early), IsEmpty());
  EXPECT_EQ(result_in(early).exit_code(), 3);

  restart({running(second)});
  connect();
  EXPECT_THAT(worked_on(discover()), IsEmpty());
  const NodeStep last = end("1.0.1.1");
  EXPECT_THAT(worked_on(last), ElementsAre("gpu0", "gpu1"));
  EXPECT_THAT(results_in(last), IsEmpty());
  EXPECT_EQ(result_in(do_work(last)).exit_code(), 0);
}

TEST_F(GangDevices, TasksThatHaveBothEndedUnseenAreCleanedUpOnce) {
  need_clean_up();
  launch(first);
  launch(second);
  restart({{.id = id_of(first), .exit = exited(0)}, {.id = id_of(second), .exit = exited(0)}});
  connect();
  EXPECT_THAT(worked_on(discover()), ElementsAre("gpu0", "gpu1"));
}

TEST_F(GangDevices, ATaskThatComesLateWaitsForItsPeersCleanUp) {
  need_clean_up();
  launch(first);
  const NodeStep cleaning = end("1.0.0.1");
  EXPECT_THAT(actions_of<StartContainer>(launch(second)), IsEmpty());
  EXPECT_THAT(actions_of<StartContainer>(do_work(cleaning)), SizeIs(1));
}

TEST_F(GangDevices, NoTaskStartsWhileAPeersDeviceIsBeingPrepared) {
  for (auto& one : cards) one.set_needs_prepare(true);
  discover();
  const NodeStep quick = launch(first);
  const NodeStep slow = launch(second);
  EXPECT_THAT(worked_on(quick), ElementsAre("gpu0"));
  EXPECT_THAT(actions_of<StartContainer>(do_work(quick)), IsEmpty());
  EXPECT_THAT(actions_of<StartContainer>(do_work(slow)), SizeIs(2));
}

TEST_F(GangDevices, AStuckTaskWithholdsItsPeersDeviceToo) {
  launch(first);
  apply(node->on_stuck(id_of(first)));
  EXPECT_THAT(status.devices(1).withheld(), HasSubstr("cannot be killed"));
  EXPECT_THAT(status.devices(2).withheld(), IsEmpty());
}

}  // namespace
}  // namespace berth::test
