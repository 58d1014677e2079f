#include "core/node/preparation.hpp"

#include "core/node/clean_up.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

/// A container has the FPGAs a and b, each of which needs every step.
class DeviceSteps : public testing::Test {
 protected:
  DeviceSteps() {
    for (auto& card : *found.mutable_devices()) {
      card.set_kind("fpga");
      card.set_needs_prepare(true);
      card.set_needs_clean_up(true);
    }
    inventory.merge(found, {});
    *record.mutable_assignment() = assignment("1.0.0.1", {"a", "b"});
  }

  Preparation begin() {
    pb::Launch launch;
    *launch.mutable_assignment() = record.assignment();
    launch.set_bitstream("matrix");
    Preparation preparation(launch);
    EXPECT_TRUE(preparation.begin({"copy", "1111"}, inventory, step).inventory);
    return preparation;
  }

  /// The work that has been ordered since the last call.
  std::vector<WorkOnDevice> orders() { return actions_of<WorkOnDevice>(std::exchange(step, {})); }

  DeviceChanges answer(Preparation& preparation, WorkOnDevice order, const char* error = "") {
    order.work.set_error(error);
    return preparation.take(order.work, inventory, faults, step);
  }

  pb::Discovery found = discovery({gpu("a", 0), gpu("b", 1)}, "intel-fpga");
  std::vector<std::string> plugins{"intel-fpga"};
  Inventory inventory{{}, "boot-1", plugins, {}};
  ServiceFaults faults{pb::User()};
  pb::ContainerRecord record;
  NodeStep step;
};

TEST_F(DeviceSteps, EachDeviceHasOneStepUnderWay) {
  Preparation preparation = begin();
  const auto programming = orders();
  ASSERT_THAT(programming, SizeIs(2));
  EXPECT_TRUE(preparation.awaits(programming[0].work));
  EXPECT_TRUE(answer(preparation, programming[0]).inventory);
  EXPECT_FALSE(preparation.awaits(programming[0].work));
  EXPECT_EQ(only(orders()).work.action(), pb::DeviceWork::PREPARE);
  EXPECT_EQ(preparation.progress(), "preparing a, programming b with matrix");
}

TEST_F(DeviceSteps, AFailureCancelsOnlyTheStepsThatHaveNotBegun) {
  Preparation preparation = begin();
  const auto programming = orders();
  answer(preparation, programming.at(0), "wrong board");
  EXPECT_TRUE(preparation.is_working());
  answer(preparation, programming.at(1));
  EXPECT_FALSE(preparation.is_working());
  EXPECT_THAT(orders(), IsEmpty());
  EXPECT_EQ(preparation.failure(), "programming a failed: wrong board");
  EXPECT_FALSE(preparation.device_at_fault());
}

TEST_F(DeviceSteps, AFailureOfAoclPutsTheOtherCardsBitstreamsInDoubt) {
  Preparation preparation = begin();
  const auto programming = orders();
  answer(preparation, programming.at(0));
  EXPECT_EQ(inventory.states().of("a").bitstream_sha256(), "1111");
  EXPECT_TRUE(answer(preparation, programming.at(1), "no such alias").inventory);
  EXPECT_EQ(inventory.states().of("a").bitstream_sha256(), "");
}

TEST_F(DeviceSteps, ADeviceThatCannotBePreparedIsAtFault) {
  Preparation preparation = begin();
  answer(preparation, orders().at(0));
  EXPECT_TRUE(answer(preparation, only(orders()), "cannot reset").service_faults);
  EXPECT_TRUE(preparation.device_at_fault());
}

TEST_F(DeviceSteps, ACleanUpIsOrderedOnceForEachDeviceThatStillHasACommand) {
  plan_clean_up(inventory, record);
  plan_clean_up(inventory, record);
  EXPECT_THAT(record.awaiting_clean_up(), ElementsAre("a", "b"));
  found.mutable_devices(1)->set_needs_clean_up(false);
  inventory.merge(found, {});
  order_clean_up(inventory, record, step);
  pb::DeviceWork done = only(orders()).work;
  EXPECT_TRUE(awaits_clean_up(record, done));

  done.set_error("cannot scrub");
  EXPECT_TRUE(finish_clean_up(done, record, inventory.states(), step));
  EXPECT_FALSE(awaits_clean_up(record, done));
  EXPECT_THAT(only(step.writes).record.container().awaiting_clean_up(), IsEmpty());
  EXPECT_TRUE(has_lasting_fault(inventory.states().of("a")));
}

}  // namespace
}  // namespace berth::test
