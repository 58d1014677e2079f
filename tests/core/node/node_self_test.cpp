#include "core/node/node_self.hpp"

#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

TEST(NodeSelf, EpochsRiseWhateverTheClockAndTheStoreSay) {
  Writes writes;
  NodeSelf self({}, "n");
  EXPECT_EQ(self.begin_epoch({.wall_ms = 500}, writes), 500);
  self.skip_epochs_to(3);
  EXPECT_EQ(self.begin_epoch({.wall_ms = 100}, writes), 501);

  NodeSelf restarted(std::span(&writes.back().record, 1), "n");
  EXPECT_EQ(restarted.begin_epoch({}, writes), 502);
  restarted.skip_epochs_to(900);
  EXPECT_EQ(restarted.begin_epoch({}, writes), 901);
}

TEST(NodeSelf, OnlyAChangeIsWritten) {
  Writes writes;
  NodeSelf self({}, "n");
  pb::Welcome welcome;
  welcome.set_cluster_id("ours");
  for (const std::uint64_t job : {9, 9, 4}) {
    self.note_job(JobId{job}, writes);
    self.note_welcome(welcome, writes);
  }
  ASSERT_THAT(writes, SizeIs(2));
  EXPECT_EQ(writes.back().record.node_self().highest_job(), 9);
  EXPECT_EQ(writes.back().record.node_self().cluster_id(), "ours");
}

TEST(NodeSelf, AllIncidentsAreCountedAndTheLatestKept) {
  Writes writes;
  NodeSelf self({}, "n");
  self.note_start(1, "", writes);
  self.note_start(2, "restarted with 1 container", writes);
  for (int at = 3; at < 23; ++at) self.note_rule_repair(at, "repaired", writes);
  EXPECT_EQ(self.record().recoveries(), 1);
  EXPECT_EQ(self.record().rule_repairs(), 20);
  ASSERT_THAT(self.record().incidents(), SizeIs(16));
  EXPECT_EQ(self.record().incidents(0).at(), 7);
}

}  // namespace
}  // namespace berth::test
