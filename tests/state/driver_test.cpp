#include "state/driver.hpp"

#include <random>

#include "tests/state/driver_stand_ins.hpp"
#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

class DriverTest : public testing::Test {
 protected:
  [[nodiscard]] std::vector<std::string> stored() const {
    std::vector<std::string> names;
    for (const auto& record : log.store.records()) names.push_back(record.node().name());
    return names;
  }

  StandInLog log;
  StandInHost<int> host;
  state::Driver<int> driver{log, host};
};

TEST_F(DriverTest, ActionsWithNoWriteAheadOfThemGoAtOnce) {
  driver.commit({{}, {1, 2}});
  EXPECT_THAT(host.take_performed(), ElementsAre(1, 2));
  EXPECT_EQ(log.appends, 0);
}

TEST_F(DriverTest, AllThatArrivesDuringOneSyncSharesTheNext) {
  driver.commit({node_named("a"), {1}});
  driver.commit({node_named("b"), {2}});
  driver.commit({{}, {3}});
  driver.commit({node_named("c"), {4}});
  EXPECT_THAT(host.take_performed(), IsEmpty());

  log.sync();
  EXPECT_THAT(stored(), ElementsAre("a"));
  EXPECT_THAT(host.take_performed(), ElementsAre(1));
  driver.commit({{}, {5}});
  EXPECT_THAT(host.take_performed(), IsEmpty());

  log.sync();
  EXPECT_THAT(stored(), ElementsAre("a", "b", "c"));
  EXPECT_THAT(host.take_performed(), ElementsAre(2, 3, 4, 5));
  EXPECT_EQ(log.appends, 2);
}

TEST_F(DriverTest, ADeferredStepGoesWithTheNextOneThatHasAnythingInIt) {
  driver.commit({node_named("a"), {1}});
  driver.defer({node_named("b"), {2}});
  log.sync();
  driver.commit({});
  EXPECT_THAT(host.take_performed(), ElementsAre(1));
  EXPECT_FALSE(log.is_writing());

  driver.commit({{}, {3}});
  EXPECT_THAT(host.take_performed(), IsEmpty());
  log.sync();
  EXPECT_THAT(host.take_performed(), ElementsAre(2, 3));
}

TEST_F(DriverTest, LaterDeferredStepsDoNotPutOffTheFirst) {
  for (const char* name : {"a", "b"}) {
    driver.defer({node_named(name), {1}});
    host.pass(state::kMaxDeferral - Duration(1));
    driver.defer({{}, {2}});
    EXPECT_FALSE(log.is_writing());
    host.pass(Duration(1));
    log.sync();
    EXPECT_THAT(host.take_performed(), ElementsAre(1, 2));
  }
}

/// Step N has the action N, and may write the record N.
TEST_F(DriverTest, InAnyInterleavingActionsComeInOrderAndAfterAllEarlierWrites) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  std::vector<core::Writes> writes;
  int next_action = 0;
  const auto check = [&] {
    for (const int action : host.take_performed()) {
      ASSERT_EQ(action, next_action++);
      for (const auto& write : writes.at(action)) ASSERT_TRUE(log.store.has(write.record));
    }
  };
  for (int i = 0; i < 2000; ++i) {
    writes.push_back(random() % 2 == 0 ? node_named(std::to_string(i)) : core::Writes());
    random() % 2 == 0 ? driver.commit({writes.back(), {i}}) : driver.defer({writes.back(), {i}});
    check();
    host.pass(Duration(random() % 6));
    check();
    if (log.is_writing() && random() % 3 == 0) log.sync();
    check();
    ASSERT_EQ(driver.open_batch() - driver.durable_batch(), log.is_writing() ? 2U : 1U);
  }
  host.pass(state::kMaxDeferral);
  while (log.is_writing()) log.sync();
  check();
  EXPECT_EQ(next_action, std::ssize(writes));
}

}  // namespace
}  // namespace berth::test
