// What is left of jobs that leave the history, and of those that come back from it.

#include "state/keys.hpp"
#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

class Trimming : public Stores {
 protected:
  void commit(const core::Writes& writes) {
    must(store->commit(writes));
    must(trimmer.after_commit(*store, writes));
  }

  std::optional<pb::State> outcome(std::uint64_t job) {
    const auto status = must(state::StoredHistory(*store).status(core::JobId{job}));
    return status ? std::optional(status->state()) : std::nullopt;
  }

  std::shared_ptr<state::Store> store = open();
  state::HistoryTrimmer trimmer{2};
};

TEST_F(Trimming, AStoreWithoutOutcomesGetsThoseOfItsHistory) {
  commit(job_writes(1, pb::SUCCEEDED, 1));
  commit(job_writes(2, pb::FAILED, 2));
  must(state::add_missing_outcomes(*store));
  for (const std::uint64_t id : {3, 4, 5}) commit(job_writes(id, pb::SUCCEEDED, id));
  ASSERT_THAT(history_page(*store), ElementsAre(5, 4));
  EXPECT_EQ(outcome(1), pb::SUCCEEDED);
  EXPECT_EQ(outcome(2), pb::FAILED);
  EXPECT_EQ(outcome(3), std::nullopt);
  EXPECT_EQ(outcome(4), pb::SUCCEEDED);
}

TEST_F(Trimming, OutcomesGoOnlyOnceVeryManyIdsHaveFollowed) {
  constexpr std::uint64_t kBlock = 65536;
  commit(job_writes(kBlock - 1, pb::SUCCEEDED, 1));
  commit(job_writes(kBlock, pb::SUCCEEDED, 2));
  must(state::add_missing_outcomes(*store));
  for (const std::uint64_t i : {0, 1, 2})
    commit(job_writes(state::kOutcomesKept + kBlock + i, pb::SUCCEEDED, 3 + i));
  EXPECT_EQ(outcome(kBlock - 1), std::nullopt);
  EXPECT_EQ(outcome(kBlock), pb::SUCCEEDED);
}

TEST_F(Trimming, AJobThatGoesOnIsNotForgottenWithItsFormerEntry) {
  commit(job_writes(1, pb::SUCCEEDED, 1));
  commit(job_writes(2, pb::LOST, 2));
  commit(job_writes(3, pb::SUCCEEDED, 3));  // The trimmer has now read job 2's entry.
  const auto place = must(must(state::StoredHistory(*store, &trimmer).place_of(core::JobId{2})));
  EXPECT_EQ(place.position, 2U);
  EXPECT_GT(place.forgotten_at, 4U);

  core::Writes writes = job_writes(2, pb::LOST, 2);
  for (core::Write& write : writes) write.erase = true;
  std::ranges::move(job_writes(2, pb::RUNNING), std::back_inserter(writes));
  std::ranges::move(job_writes(4, pb::SUCCEEDED, 4), std::back_inserter(writes));
  commit(writes);
  commit(job_writes(5, pb::SUCCEEDED, 5));
  EXPECT_THAT(history_page(*store), ElementsAre(5, 4));
  EXPECT_EQ(must(must(state::StoredHistory(*store).job(core::JobId{2}))).status.state(),
            pb::RUNNING);
}

TEST_F(Trimming, AJobThatWasReadForItsReturnStaysAsLongAsItsPlaceSays) {
  commit(job_writes(1, pb::LOST, 1));
  const auto place = must(must(state::StoredHistory(*store, &trimmer).place_of(core::JobId{1})));
  for (const std::uint64_t id : {2, 3}) commit(job_writes(id, pb::SUCCEEDED, id));
  commit(job_writes(4, pb::SUCCEEDED, place.forgotten_at - 1));
  EXPECT_THAT(history_page(*store), ElementsAre(4, 1));
  commit(job_writes(5, pb::SUCCEEDED, place.forgotten_at));
  EXPECT_THAT(history_page(*store), ElementsAre(5, 4));
}

TEST_F(Trimming, AJobThatLeavesWhileItIsReadHasNoPlace) {
  commit(job_writes(1, pb::LOST, 1));
  const state::StoredHistory before(*store, &trimmer);
  for (const std::uint64_t id : {2, 3}) commit(job_writes(id, pb::SUCCEEDED, id));
  EXPECT_FALSE(must(before.place_of(core::JobId{1})).has_value());
}

class FairHistory : public Stores {
 protected:
  /// With no `bytes` the entry is as an earlier release wrote it.
  core::Writes ending(const std::string& user, std::uint64_t bytes) {
    ++last;
    core::Writes writes = job_writes(last, pb::SUCCEEDED, last);
    writes.front().record.mutable_job()->mutable_user()->set_name(user);
    if (bytes != 0) writes.back().record.mutable_history_entry()->set_user(user);
    writes.back().record.mutable_history_entry()->set_bytes(bytes);
    return writes;
  }

  void end(state::HistoryTrimmer& trimmer, const std::string& user, std::uint64_t bytes = 1) {
    const core::Writes writes = ending(user, bytes);
    must(store->commit(writes));
    must(trimmer.after_commit(*store, writes));
  }

  std::shared_ptr<state::Store> store = open();
  std::uint64_t last = 0;
};

TEST_F(FairHistory, TheUserWithTheMostJobsLosesTheirOldest) {
  state::HistoryTrimmer trimmer(6);
  for (const char* user : {"ann", "ann", "bob"}) end(trimmer, user);
  for (int i = 0; i < 20; ++i) end(trimmer, "eve");
  EXPECT_THAT(history_page(*store), ElementsAre(23, 22, 21, 3, 2, 1));
  end(trimmer, "bob");
  EXPECT_THAT(history_page(*store), ElementsAre(24, 23, 22, 3, 2, 1));
  end(trimmer, "joe");
  EXPECT_THAT(history_page(*store), ElementsAre(25, 24, 23, 22, 3, 2));
}

TEST_F(FairHistory, PastTheLimitOfBytesTheUserWithTheMostBytesLoses) {
  state::HistoryTrimmer trimmer(100, 1000);
  for (int i = 0; i < 4; ++i) end(trimmer, "ann", 10);
  for (int i = 0; i < 5; ++i) end(trimmer, "eve", 400);
  EXPECT_THAT(history_page(*store), ElementsAre(9, 8, 4, 3, 2, 1));
}

TEST_F(FairHistory, EntriesWithoutAUserCountForTheirOwnersAndAreReadInSlices) {
  core::Writes earlier = ending("ann", 0);
  while (last < 5000) std::ranges::move(ending("eve", 0), std::back_inserter(earlier));
  must(store->commit(earlier));
  state::HistoryTrimmer trimmer(3);
  end(trimmer, "eve");
  EXPECT_THAT(records(*store, state::kHistoryPrefix), SizeIs(5001));
  for (int i = 0; i < 2; ++i) must(trimmer.after_commit(*store, node_named("any")));
  EXPECT_THAT(history_page(*store), ElementsAre(5001, 5000, 1));
}

TEST_F(Stores, AnUnreadableOutcomeIsAnErrorAndNoRefusal) {
  open();
  put_raw(state::outcome_key(core::JobId{1}), "damaged");
  const auto store = open();
  pb::Envelope request;
  request.mutable_submit()->mutable_spec()->add_after_ok(1);
  EXPECT_EQ(answer_to(*store, request).failure().code(), pb::Failure::INTERNAL);
  const auto answer =
      core::answer(state::StoredHistory(*store), core::Question(core::AskOutcome{core::JobId{1}}));
  EXPECT_THAT(error_of(std::get<core::JobEnded>(answer).status), HasSubstr("cannot be read"));
}

TEST_F(Stores, AReasonOfFormat2ThatOnlyRepeatsTheExitCodeIsPlain) {
  const auto store = open();
  const auto is_plain = [&](std::uint64_t id, const std::string& reason) {
    core::Writes writes = job_writes(id, pb::FAILED, id);
    writes.at(1).record.mutable_job_status()->set_reason(reason);
    must(store->import(writes));
    return must(must(state::StoredHistory(*store).job(core::JobId{id}))).status.end().plain();
  };
  EXPECT_TRUE(is_plain(1, "exited with code 3"));
  EXPECT_FALSE(is_plain(2, "exited with code 3; sleep was killed"));
}

}  // namespace
}  // namespace berth::test
