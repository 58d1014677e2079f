#include "core/node/node_status.hpp"

#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

class NodeStatuses : public testing::Test {
 protected:
  NodeStatuses() {
    auto found = discovery({gpu("a", 0), gpu("b", 1), gpu("excluded", 2), gpu("divided", 3)});
    found.mutable_devices(0)->mutable_telemetry()->set_power_watts(70);
    found.mutable_devices(2)->set_excluded(true);
    found.mutable_devices(3)->set_divided(true);
    inventory.merge(found, {});
  }

  pb::NodeStatus fixed = machine(0);
  pb::NodeSelfRecord self;
  std::vector<std::string> plugins{"static"};
  Inventory inventory{{}, "boot-1", plugins, {}};
  ServiceFaults faults{pb::User()};
  StatusSources sources{fixed, self, inventory, faults};
};

TEST_F(NodeStatuses, ItOffersNeitherExcludedNorDividedDevicesAndHasNoTelemetry) {
  const pb::NodeStatus status = status_of(sources);
  ASSERT_THAT(status.devices(), SizeIs(2));
  EXPECT_EQ(status.devices(0).id() + status.devices(1).id(), "ab");
  EXPECT_FALSE(status.devices(0).has_power_watts());
  EXPECT_THAT(status.warnings(), IsEmpty());
}

TEST_F(NodeStatuses, ItNamesWhatItDoesNotOfferAndTheCardsThatOnlyAGuardKnows) {
  auto seen = discovery({gpu("", 0), gpu("", 7)});
  seen.set_plugin("guard");
  for (auto& card : *seen.mutable_devices()) card.set_plugin("nvidia");
  seen.mutable_devices(0)->set_bus_id("0000:10:00.0");
  seen.mutable_devices(1)->set_bus_id("0000:17:00.0");
  inventory.merge(seen, {});
  const pb::NodeStatus status = status_of(sources);
  ASSERT_THAT(status.left_out(), SizeIs(3));
  EXPECT_EQ(status.left_out(0).id(), "excluded");
  EXPECT_EQ(status.left_out(1).reason(), "it is divided, and has no parts");
  EXPECT_EQ(status.left_out(2).id(), "0000:17:00.0");
  EXPECT_EQ(status.left_out(2).reason(), "the nvidia plugin does not run");
}

TEST_F(NodeStatuses, ADevicesTroubleIsOnlyItsOwn) {
  sources.withheld["a"] = "it may be in use";
  inventory.states().set_lasting_fault("b", "cannot scrub");
  const pb::NodeStatus status = status_of(sources);
  EXPECT_TRUE(status.devices(0).healthy());
  EXPECT_EQ(status.devices(0).withheld(), "it may be in use");
  EXPECT_FALSE(status.devices(1).healthy());
  EXPECT_EQ(status.devices(1).reason(), "cannot scrub; it returns with 'berth resume --device'");
  EXPECT_EQ(status.devices(1).withheld(), "");
}

TEST_F(NodeStatuses, AFaultOfTheNodeWithholdsEveryDevice) {
  faults.end_probe(fail("no cgroups"), /*only_images=*/false);
  sources.disk = Disk::unwritable;
  const pb::NodeStatus status = status_of(sources);
  EXPECT_EQ(status.fault(), "it cannot start containers: no cgroups");
  EXPECT_TRUE(status.disk_full());
  EXPECT_THAT(status.warnings(), SizeIs(2));
  for (const auto& device : status.devices())
    EXPECT_THAT(device.withheld(), HasSubstr("no cgroups"));
}

}  // namespace
}  // namespace berth::test
