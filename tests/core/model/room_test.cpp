#include "core/model/room.hpp"

#include <gtest/gtest.h>

#include "base/amounts.hpp"

namespace berth::core {
namespace {

pb::NodeStatus node_with(const std::vector<std::string>& ids) {
  pb::NodeStatus status;
  for (const auto& id : ids) {
    pb::Device& device = *status.add_devices();
    device.set_id(id);
    device.set_kind("gpu");
    device.set_healthy(true);
  }
  return status;
}

pb::Assignment share_of(const std::string& id, std::int64_t share) {
  pb::Assignment assignment;
  assignment.add_devices()->set_id(id);
  assignment.mutable_devices(0)->set_share(share);
  return assignment;
}

std::vector<std::int64_t> free_shares(const Room& room) {
  std::vector<std::int64_t> shares;
  for (int i = 0; i < room.status().devices_size(); ++i) {
    shares.push_back(room.free_share_at(i));
    EXPECT_EQ(room.free_share(room.status().devices(i)), shares.back());
  }
  return shares;
}

using Shares = std::vector<std::int64_t>;

TEST(Rooms, AShareFollowsItsDeviceWhenTheListChanges) {
  Room room;
  room.take(share_of("b", 2500));
  room.set_status(node_with({"a", "b"}));
  room.take(share_of("a", kWhole));
  EXPECT_EQ(free_shares(room), (Shares{0, 7500}));

  room.set_status(node_with({"c", "b"}));
  EXPECT_EQ(free_shares(room), (Shares{kWhole, 7500}));
  room.set_status(node_with({"b", "c", "a"}));
  EXPECT_EQ(free_shares(room), (Shares{7500, kWhole, 0}));

  room.set_status(node_with({}));
  room.give(share_of("a", kWhole));
  room.set_status(node_with({"a", "b"}));
  EXPECT_EQ(free_shares(room), (Shares{kWhole, 7500}));
}

TEST(Rooms, ARepeatedIdIsTakenInBothPlaces) {
  Room room;
  room.set_status(node_with({"a", "a"}));
  room.take(share_of("a", kWhole));
  EXPECT_EQ(free_shares(room), (Shares{0, 0}));
}

TEST(Rooms, ACopyCountsOnItsOwn) {
  Room room;
  room.set_status(node_with({"a"}));
  Room copy = room;
  copy.take(share_of("a", 1000));
  room.set_status(node_with({"b", "a"}));
  EXPECT_EQ(free_shares(copy), (Shares{9000}));
  EXPECT_EQ(free_shares(room), (Shares{kWhole, kWhole}));
}

}  // namespace
}  // namespace berth::core
