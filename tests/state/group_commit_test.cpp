#include "state/group_commit.hpp"

#include "state/unsynced_jobs.hpp"
#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

TEST(UnsyncedJobs, AJobCountsUntilItsLastWriteIsSynced) {
  state::UnsyncedJobs unsynced;
  const auto known = [&] {
    return std::pair(unsynced.contains(core::JobId{1}), unsynced.contains(core::JobId{2}));
  };
  unsynced.on_step(job_writes(1, pb::PENDING));
  EXPECT_EQ(known(), std::pair(true, false));
  unsynced.on_commit();
  unsynced.on_step(job_writes(2, pb::PENDING));
  EXPECT_EQ(known(), std::pair(true, true));
  unsynced.on_synced();
  unsynced.on_commit();
  EXPECT_EQ(known(), std::pair(false, true));
  unsynced.on_synced();
  EXPECT_EQ(known(), std::pair(false, false));
}

TEST(GroupCommit, ActionsWithNoWriteAheadOfThemGoAtOnce) {
  state::GroupCommit<int> commits;
  EXPECT_THAT(commits.add({{}, {1, 2}}).actions, ElementsAre(1, 2));
}

TEST(GroupCommit, ActionsWaitInOrderForEveryEarlierWrite) {
  state::GroupCommit<int> commits;
  const auto first = commits.add({node_named("a"), {1}});
  EXPECT_THAT(first.writes, SizeIs(1));
  EXPECT_THAT(first.actions, IsEmpty());
  EXPECT_THAT(commits.add({node_named("b"), {2}}).writes, IsEmpty());
  EXPECT_THAT(commits.add({{}, {3}}).actions, IsEmpty());
  commits.add({node_named("c"), {4}});

  const auto second = commits.on_synced();
  EXPECT_THAT(second.actions, ElementsAre(1));
  ASSERT_THAT(second.writes, SizeIs(2));
  EXPECT_EQ(second.writes.back().record.node().name(), "c");
  EXPECT_THAT(commits.add({{}, {5}}).actions, IsEmpty());

  const auto last = commits.on_synced();
  EXPECT_THAT(last.actions, ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(last.writes, IsEmpty());
}

TEST_F(Stores, StepsThatWaitForOneSyncAreCommittedAsTheyFollowedEachOther) {
  state::GroupCommit<int, state::Batch> commits;
  const auto store = open();
  must(store->commit(commits.add({job_writes(1, pb::RUNNING), {1}}).writes));
  core::Writes removal;
  core::erase(removal).mutable_node()->set_name("gone");
  for (const auto& writes :
       {job_writes(2, pb::RUNNING), node_named("gone"), job_writes(2, pb::FAILED, 1),
        job_writes(1, pb::FAILED, 2), removal, node_named("kept")})
    EXPECT_TRUE(commits.add({writes, {}}).writes.empty());

  const state::Batch batch = commits.on_synced().writes;
  EXPECT_EQ(batch.size(), 14U);
  EXPECT_EQ(batch.history_position(), 2U);
  must(store->commit(batch));
  EXPECT_EQ(only(records(*store, "live/")).node().name(), "kept");
  EXPECT_THAT(history_page(*store), ElementsAre(2, 1));
}

TEST(GroupCommit, ADeferredStepGoesWithTheNextOneOrAtAFlush) {
  state::GroupCommit<int> commits;
  commits.add({node_named("a"), {1}});
  commits.defer({node_named("b"), {2}});
  const auto first = commits.on_synced();
  EXPECT_THAT(first.actions, ElementsAre(1));
  EXPECT_THAT(first.writes, IsEmpty());
  EXPECT_THAT(commits.add({}).writes, IsEmpty());

  const auto second = commits.add({{}, {3}});
  EXPECT_THAT(second.writes, SizeIs(1));
  EXPECT_THAT(second.actions, IsEmpty());
  EXPECT_THAT(commits.on_synced().actions, ElementsAre(2, 3));

  commits.defer({node_named("c"), {4}});
  EXPECT_THAT(commits.flush().writes, SizeIs(1));
  EXPECT_THAT(commits.on_synced().actions, ElementsAre(4));
}

}  // namespace
}  // namespace berth::test
