#include "state/scheduler_store.hpp"

#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

TEST_F(Stores, ASchedulerStartsFromUnfinishedJobsAlone) {
  {
    const auto opened = must(state::open_scheduler_store(folder, "first"));
    must(opened.store->commit(job_writes(1, pb::RUNNING)));
    must(opened.store->commit(job_writes(2, pb::RUNNING)));
    must(opened.store->commit(job_writes(1, pb::SUCCEEDED, 1)));
  }
  const auto opened = must(state::open_scheduler_store(folder, "second"));
  ASSERT_THAT(opened.records, SizeIs(4));
  EXPECT_EQ(opened.records[0].cluster().cluster_id(), "first");
  EXPECT_EQ(opened.records[1].job_status().id(), 2U);
  EXPECT_EQ(opened.records[2].task().job(), 2U);
  EXPECT_EQ(opened.records[3].job().id(), 2U);
}

TEST_F(Stores, TheHistoryIsListedNewestFirstInPages) {
  const auto store = open();
  for (const std::uint64_t id : {1, 255, 256, 257}) must(store->commit(job_writes(id, pb::FAILED)));
  must(store->commit(job_writes(258, pb::RUNNING)));
  EXPECT_THAT(history_page(*store, 0, 2), ElementsAre(257, 256));
  EXPECT_THAT(history_page(*store, 256), ElementsAre(255, 1));
  EXPECT_THAT(history_page(*store, 1), IsEmpty());
}

TEST_F(Stores, AJobShowsFinishedLiveAndUnopenedTasksInPages) {
  const auto store = open();
  auto writes = job_writes(1, pb::RUNNING, 0, 5);
  writes.resize(5);  // The job, its status and three tasks.
  must(store->commit(writes));
  writes.at(3).record.mutable_task()->set_state(pb::FAILED);
  must(store->commit(writes));
  pb::Envelope request;
  request.mutable_show_job()->set_job(1);
  request.mutable_show_job()->set_skip_tasks(1);
  request.mutable_show_job()->set_max_tasks(3);
  const auto view = answer_to(*store, request).job_view();
  std::map<std::uint32_t, pb::State> states;
  for (const auto& task : view.tasks()) states[task.index()] = task.state();
  EXPECT_EQ(states, (decltype(states){{1, pb::FAILED}, {2, pb::RUNNING}, {3, pb::PENDING}}));
  request.mutable_show_job()->set_job(2);
  EXPECT_EQ(answer_to(*store, request).failure().code(), pb::Failure::NOT_FOUND);
}

TEST_F(Stores, TheJobsThatEndedFirstAreForgottenWithAllTheirRecords) {
  const auto store = open();
  const auto commit = [&](state::HistoryTrimmer& trimmer, const core::Writes& writes) {
    must(store->commit(writes));
    must(trimmer.after_commit(*store, writes));
  };
  state::HistoryTrimmer two(2);
  commit(two, job_writes(255, pb::SUCCEEDED, 1, 1500));
  commit(two, job_writes(256, pb::SUCCEEDED, 2));
  EXPECT_THAT(history_page(*store), ElementsAre(256, 255));
  commit(two, job_writes(3, pb::SUCCEEDED, 3));
  EXPECT_THAT(history_page(*store), ElementsAre(256, 3));
  EXPECT_EQ(records(*store).size(), 8U);

  state::HistoryTrimmer one_after_a_restart(1);
  commit(one_after_a_restart, job_writes(4, pb::SUCCEEDED, 4));
  EXPECT_THAT(history_page(*store), ElementsAre(4));
  EXPECT_EQ(records(*store).size(), 4U);
}

TEST_F(Stores, AJobIsForgottenWholeHoweverManyEventsItHas) {
  const auto store = open();
  state::HistoryTrimmer none(0);
  for (std::uint64_t id = 1; id <= 20; ++id) {
    auto writes = job_writes(id, pb::SUCCEEDED, id);
    writes.at(2).record.mutable_task()->set_index(7);
    for (const std::uint64_t last : {std::uint64_t{1}, (id + 1) / 2, id}) {
      auto& events = *core::put(writes).mutable_job_events();
      events.set_job(id);
      events.add_events()->set_sequence(last);
    }
    must(store->commit(writes));
    must(none.after_commit(*store, writes));
    EXPECT_THAT(records(*store), IsEmpty()) << id;
  }
}

TEST_F(Stores, JobsOfTwoRecordsAreForgottenInOrderPastWhatIsReadAhead) {
  const auto store = open();
  state::HistoryTrimmer trimmer(1500);
  for (std::uint64_t id = 1; id <= 4900;) {
    core::Writes writes;
    for (const auto last = id + 700; id < last; ++id) {
      std::ranges::move(job_writes(id, pb::SUCCEEDED, id, 0), std::back_inserter(writes));
      writes.back().record.mutable_history_entry()->set_two_records(true);
    }
    must(store->commit(writes));
    must(trimmer.after_commit(*store, writes));
    const std::uint64_t kept = std::min<std::uint64_t>(id - 1, 1500);
    EXPECT_EQ(records(*store).size(), 3 * kept);
    EXPECT_EQ(records(*store, "job/").at(0).job().id(), id - kept);
  }
}

TEST_F(Stores, DescriptionsAreReadAcrossGapsAndInAnyOrder) {
  core::Writes writes;
  for (std::uint64_t id = 1; id <= 900; ++id) {
    const bool has_ended = id % 7 == 0 || id % 100 < 30;
    std::ranges::move(job_writes(id, has_ended ? pb::FAILED : pb::PENDING),
                      std::back_inserter(writes));
  }
  for (const std::uint64_t lost : {450, 899}) core::erase(writes).mutable_job()->set_id(lost);
  const auto store = open();
  must(store->commit(writes));
  const auto live = records(*store, "live/");
  state::JobDescriptions reader(*store);
  EXPECT_EQ(only(must(reader.read(core::JobId{7}))).job().id(), 7U);
  int found = 0;
  for (const pb::Record& record : live) {
    if (!record.has_job_status()) continue;
    const std::uint64_t id = record.job_status().id();
    EXPECT_EQ(only(must(reader.read(core::JobId{id}))).job().id(), id == 450 || id == 899 ? 0 : id);
    ++found;
  }
  EXPECT_EQ(found, 540);
}

}  // namespace
}  // namespace berth::test
