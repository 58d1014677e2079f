#include "core/node/scheduler_link.hpp"

#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

constexpr ConnectionId kConnection{1};
constexpr std::uint64_t kEpoch = 7;

class SchedulerLinks : public testing::Test {
 protected:
  SchedulerLinks() { link.open(kConnection, kEpoch, {}); }

  pb::Envelope from_scheduler() { return scheduler.send({}).envelope; }

  SchedulerLink link;
  Link scheduler{kConnection, kEpoch};
  NodeStep step;
};

TEST_F(SchedulerLinks, ARepeatIsDroppedAndAGapClosesTheConnection) {
  const auto first = from_scheduler();
  EXPECT_TRUE(link.accept(kConnection, first, {}, step));
  EXPECT_FALSE(link.accept(kConnection, first, {}, step));
  EXPECT_THAT(step.actions, IsEmpty());

  const auto overtaken = from_scheduler();
  EXPECT_FALSE(link.accept(kConnection, from_scheduler(), {}, step));
  EXPECT_EQ(only(actions_of<Close>(step)).connection, kConnection);
  EXPECT_FALSE(link.accept(kConnection, overtaken, {}, step));
}

TEST_F(SchedulerLinks, OnlyAMessageThatCountsEndsASilence) {
  const auto message = from_scheduler();
  ASSERT_TRUE(link.accept(kConnection, message, {.uptime = kSilenceLimit}, step));
  ASSERT_FALSE(link.accept(kConnection, message, {.uptime = 2 * kSilenceLimit}, step));
  link.close_if_silent({.uptime = 2 * kSilenceLimit}, step);
  EXPECT_TRUE(link.is_open(kConnection));
  link.close_if_silent({.uptime = (2 * kSilenceLimit) + Duration(1)}, step);
  EXPECT_FALSE(link.is_open(kConnection));
}

TEST_F(SchedulerLinks, NothingIsKeptForTheNextConnectionOrTakenFromTheLast) {
  link.note_closed(kConnection);
  link.send_heartbeat(step);
  link.open(ConnectionId{2}, kEpoch + 1, {});
  EXPECT_THAT(step.actions, IsEmpty());

  link.note_closed(kConnection);
  EXPECT_FALSE(link.accept(kConnection, from_scheduler(), {}, step));
  link.send_heartbeat(step);
  const Send sent = only(actions_of<Send>(step));
  EXPECT_EQ(sent.connection, ConnectionId{2});
  EXPECT_EQ(sent.envelope.sequence(), 1);
}

TEST_F(SchedulerLinks, ARefusalIsLoggedOnceUntilTheNodeHasBeenWelcomed) {
  pb::Failure refusal;
  refusal.set_message("its epoch is too low");
  refusal.set_last_epoch(kEpoch);
  link.note_refusal(refusal, step);
  refusal.set_message("it is of another cluster");
  refusal.clear_last_epoch();
  link.note_refusal(refusal, step);
  link.note_refusal(refusal, step);
  EXPECT_THAT(only(actions_of<Log>(step)).text, HasSubstr("another cluster"));

  EXPECT_EQ(only(actions_of<ReportRefusal>(step)).reason, refusal.message());

  step = {};
  link.note_welcome({}, step);
  EXPECT_EQ(only(actions_of<ReportRefusal>(step)).reason, "");
  step = {};
  link.note_refusal(refusal, step);
  EXPECT_THAT(actions_of<Log>(step), SizeIs(1));
}

}  // namespace
}  // namespace berth::test
