#include <rocksdb/db.h>

#include <fstream>

#include "state/description_reader.hpp"
#include "state/group_commit.hpp"
#include "state/node_store.hpp"
#include "state/post_mortem.hpp"
#include "state/scheduler_store.hpp"
#include "state/unsynced_jobs.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using state::Store;

core::Writes node_named(const std::string& name) {
  core::Writes writes;
  core::put(writes).mutable_node()->set_name(name);
  return writes;
}

/// A job of Alice's whose tasks are all in `state`. A finished one ends as number `position`.
core::Writes job_writes(std::uint64_t id, pb::State state, std::uint64_t position = 0,
                        std::uint32_t tasks = 1) {
  core::Writes writes;
  auto& job = *core::put(writes).mutable_job();
  job.set_id(id);
  job.mutable_user()->set_uid(kAlice.uid);
  *job.mutable_spec() = gpu_job(kWhole, tasks);
  auto& status = *core::put(writes).mutable_job_status();
  status.set_id(id);
  status.set_state(state);
  for (std::uint32_t index = 0; index < tasks; ++index) {
    auto& task = *core::put(writes).mutable_task();
    task.set_job(id);
    task.set_index(index);
    task.set_state(state);
  }
  if (position != 0) {
    auto& entry = *core::put(writes).mutable_history_entry();
    entry.set_position(position);
    entry.set_job(id);
  }
  return writes;
}

std::vector<pb::Record> records(const Store& store, std::string_view prefix = "") {
  return must(Store::View(store).records(prefix));
}

std::map<std::string, std::string> files_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& file : fs::directory_iterator(folder)) {
    files[file.path().filename()] = read_bytes(file);
  }
  return files;
}

pb::Envelope answer_to(const Store& store, const pb::Envelope& request) {
  return std::get<core::Send>(core::answer(state::StoredHistory(store), {{}, kAlice, request, {}}))
      .envelope;
}

std::vector<std::uint64_t> history_page(const Store& store, std::uint64_t before = 0,
                                        std::uint32_t limit = 100) {
  pb::Envelope request;
  request.mutable_list_jobs()->set_finished(true);
  request.mutable_list_jobs()->set_before(before);
  request.mutable_list_jobs()->set_limit(limit);
  const auto reply = answer_to(store, request);
  std::vector<std::uint64_t> ids;
  for (const auto& job : reply.job_list().jobs()) ids.push_back(job.status().id());
  return ids;
}

class Stores : public testing::Test {
 protected:
  std::shared_ptr<Store> open() { return must(Store::open(folder)); }

  /// Writes past Berth's own code.
  void put_raw(const std::string& key, const std::string& value) {
    rocksdb::DB* opened = nullptr;
    ASSERT_TRUE(rocksdb::DB::Open({}, folder, &opened).ok());
    ASSERT_TRUE(std::unique_ptr<rocksdb::DB>(opened)->Put({}, key, value).ok());
  }

  TempFolder temp;
  fs::path folder = temp.path("store");
};

/// A closed store whose log holds three commits.
class DamagedStores : public Stores {
 protected:
  DamagedStores() {
    const auto store = open();
    for (const char* name : {"a", "b", "c"}) must(store->commit(node_named(name)));
  }

  [[nodiscard]] fs::path log() const {
    std::set<fs::path> logs;
    for (const auto& file : fs::directory_iterator(folder)) {
      if (file.path().extension() == ".log") logs.insert(file);
    }
    if (logs.empty()) throw std::runtime_error("the store has no log");
    return *logs.rbegin();
  }

  void expect_damaged_and_untouched() {
    const auto before = files_in(folder);
    EXPECT_TRUE(error_of(Store::open(folder)).damaged);
    EXPECT_TRUE(files_in(folder) == before);
  }
};

TEST_F(Stores, CommitsAndErasuresSurviveReopening) {
  auto writes = node_named("a");
  core::put(writes).mutable_node()->set_name("b");
  must(open()->commit(writes));
  writes.front().erase = true;
  must(open()->commit(writes));
  EXPECT_EQ(only(records(*open())).node().name(), "b");
}

TEST_F(Stores, AViewAndAReadOnlyStoreStayAsTheyWere) {
  const auto store = open();
  must(store->commit(node_named("a")));
  const Store::View view(*store);
  const auto frozen = must(Store::open_read_only(folder));
  must(store->commit(node_named("b")));
  EXPECT_THAT(must(view.records("")), SizeIs(1));
  EXPECT_THAT(records(*frozen), SizeIs(1));
  EXPECT_THAT(records(*store), SizeIs(2));
}

TEST_F(Stores, OneThatIsInUseIsNotCalledDamaged) {
  const auto store = open();
  EXPECT_FALSE(error_of(Store::open(folder)).damaged);
}

TEST_F(Stores, KeysAreTheDocumentedBytes) {
  using namespace std::string_literals;
  const auto writes = job_writes(258, pb::FAILED);
  EXPECT_EQ(state::key_of(writes.at(0).record), "job/\0\0\0\0\0\0\1\2"s);
  EXPECT_EQ(state::key_of(writes.at(1).record), "done/status/\0\0\0\0\0\0\1\2"s);
  EXPECT_EQ(state::task_key(core::JobId{1}, {2, 3}, false),
            "live/task/\0\0\0\0\0\0\0\1\0\0\0\2\0\0\0\3"s);
}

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

TEST_F(Stores, LoadingGivesTheLiveRecordsOfTablesAndLogWhileTheWriterCompacts) {
  std::set<std::string> names;
  for (int start = 0; start < 30; ++start) {
    const auto opened = must(Store::load(folder, state::Access::read_write));
    std::set<std::string> loaded;
    for (const auto& record : opened.records) loaded.insert(record.node().name());
    ASSERT_EQ(loaded, names) << start;
    auto writes = job_writes(start + 1, pb::FAILED);
    core::put(writes).mutable_node()->set_name(std::to_string(start));
    core::erase(writes).mutable_node()->set_name(std::to_string(start - 10));
    must(opened.store->commit(writes));
    names.insert(std::to_string(start));
    names.erase(std::to_string(start - 10));
  }
}

TEST_F(Stores, TheListOfTablesDoesNotGrowWithTheWorkThatWasDone) {
  auto store = open();
  // Each checkpoint makes a table, which is listed with its first and last key.
  for (int table = 0; table < 60; ++table) {
    must(store->commit(node_named(std::string(1000, 'n'))));
    must(store->checkpoint(temp.path("copy")));
    fs::remove_all(temp.path("copy"));
  }
  store.reset();
  std::string manifest;
  std::ifstream(folder / "CURRENT") >> manifest;
  EXPECT_LT(fs::file_size(folder / manifest), 48000U);
  EXPECT_THAT(records(*open()), SizeIs(1));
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

TEST_F(Stores, AJobIsForgottenWholeByItsExtentHoweverManyEventsItHas) {
  const auto store = open();
  state::HistoryTrimmer none(0);
  for (std::uint64_t id = 1; id <= 20; ++id) {
    auto writes = job_writes(id, pb::SUCCEEDED, id);
    writes.at(2).record.mutable_task()->set_index(7);
    auto& extent = *writes.back().record.mutable_history_entry()->mutable_extent();
    extent.set_task_index(7);
    extent.set_events(id);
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

TEST_F(Stores, TheLastWriteToAKeyInOneCommitCounts) {
  auto writes = job_writes(1, pb::RUNNING);
  std::ranges::move(job_writes(1, pb::FAILED), std::back_inserter(writes));
  for (const bool erase : {false, true, false})
    (erase ? core::erase(writes) : core::put(writes)).mutable_node()->set_name("kept");
  core::put(writes).mutable_node()->set_name("gone");
  core::erase(writes).mutable_node()->set_name("gone");
  const auto store = open();
  must(store->commit(writes));
  EXPECT_EQ(only(records(*store, "live/")).node().name(), "kept");
  EXPECT_THAT(history_page(*store), ElementsAre(1));
}

TEST_F(Stores, DescriptionsAreReadAheadAcrossGapsAndInAnyOrder) {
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
  state::DescriptionReader reader(*store, live);
  EXPECT_EQ(only(must(reader.take(core::JobId{7}))).job().id(), 7U);
  int found = 0;
  for (const pb::Record& record : live) {
    if (!record.has_job_status()) continue;
    const std::uint64_t id = record.job_status().id();
    EXPECT_EQ(only(must(reader.take(core::JobId{id}))).job().id(), id == 450 || id == 899 ? 0 : id);
    ++found;
  }
  EXPECT_EQ(found, 540);
}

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

TEST_F(Stores, ANewerFormatIsRefusedWithNoByteChanged) {
  open();
  put_raw("format", "2");
  const auto before = files_in(folder);
  EXPECT_THAT(error_of(state::open_scheduler_store(folder, "id")), HasSubstr("it has format 2"));
  EXPECT_THAT(error_of(state::open_node_store(folder)), HasSubstr("upgrade Berth"));
  EXPECT_TRUE(files_in(folder) == before);
}

TEST_F(Stores, ARecordUnderTheWrongKeyIsDamage) {
  open();
  put_raw("live/node/b", node_named("a").front().record.SerializeAsString());
  EXPECT_THAT(error_of(state::open_scheduler_store(folder, "id")), HasSubstr("is damaged"));
}

TEST_F(DamagedStores, ATornWriteThatWasNeverAcknowledgedIsDropped) {
  const std::string whole = read_bytes(log());
  write_bytes(log(), whole + whole.substr(0, 20));
  EXPECT_THAT(records(*open()), SizeIs(3));
}

TEST_F(DamagedStores, ALogCutShortAtAnyPointIsDamage) {
  const std::string whole = read_bytes(log());
  for (std::size_t size = 0; size < whole.size(); size += 3) {
    SCOPED_TRACE(size);
    write_bytes(log(), whole.substr(0, size));
    expect_damaged_and_untouched();
  }
}

TEST_F(DamagedStores, AFlippedBitAnywhereInTheLogIsDamage) {
  const std::string whole = read_bytes(log());
  for (std::size_t i = 0; i < whole.size(); ++i) {
    SCOPED_TRACE(i);
    std::string flipped = whole;
    flipped[i] ^= 0x10;
    write_bytes(log(), flipped);
    expect_damaged_and_untouched();
  }
}

TEST_F(DamagedStores, AnyOfManyTablesThatIsMissingOrCutShortIsDamage) {
  rocksdb::Options uncompacted;
  uncompacted.disable_auto_compactions = true;
  rocksdb::DB* opened = nullptr;
  ASSERT_TRUE(rocksdb::DB::Open(uncompacted, folder, &opened).ok());
  for (int table = 0; table < 40; ++table)
    ASSERT_TRUE(opened->Put({}, fmt::format("done/{}", table), "").ok() && opened->Flush({}).ok());
  std::unique_ptr<rocksdb::DB>(opened).reset();
  for (const auto& [name, bytes] : files_in(folder)) {
    if (!name.ends_with(".sst")) continue;
    fs::rename(folder / name, temp.path("whole"));
    expect_damaged_and_untouched();
    fs::copy_file(temp.path("whole"), folder / name);
    fs::resize_file(folder / name, bytes.size() - 1);
    expect_damaged_and_untouched();
    fs::rename(temp.path("whole"), folder / name);
  }
  open();
}

TEST_F(DamagedStores, ABadBlockCostsASalvageOnlyTheRecordsInIt) {
  constexpr std::size_t kNodes = 2000;
  const auto name_of = [](std::size_t node) { return fmt::format("n{:0100}", node); };
  core::Writes writes;
  for (std::size_t node = 0; node < kNodes; ++node)
    core::put(writes).mutable_node()->set_name(name_of(node));
  must(open()->commit(writes));
  // Opening makes a table of the log. This second one has a record from the middle of the first.
  must(open()->commit(node_named(name_of(kNodes / 2) + "-beside")));
  open();
  const auto files = files_in(folder);
  const auto& [name, bytes] =
      *std::ranges::max_element(files, {}, [](const auto& file) { return file.second.size(); });
  const auto middle = bytes.find(name_of(kNodes / 2));
  ASSERT_NE(middle, std::string::npos);
  write_bytes(folder / name, std::string(bytes).replace(middle, 1, "N"));

  const auto found = must(state::examine_store(folder));
  EXPECT_THAT(found.damage, HasSubstr("checksum"));
  std::vector<std::string> names;
  names.reserve(found.records.size());
  for (const auto& record : found.records) names.push_back(record.node().name());
  EXPECT_GT(names.size(), kNodes - 200);  // A block has fewer than 200 of them.
  EXPECT_EQ(std::ranges::adjacent_find(names, std::greater_equal()), names.end());
  EXPECT_THAT(names, testing::Contains(name_of(kNodes / 2) + "-beside"));
  EXPECT_THAT(names, testing::Not(testing::Contains(name_of(kNodes / 2))));
}

TEST_F(DamagedStores, AMissingLogIsDamage) {
  fs::remove(log());
  expect_damaged_and_untouched();
}

TEST_F(DamagedStores, AMissingOrEmptyCurrentFileIsDamage) {
  write_bytes(folder / "CURRENT", "");
  expect_damaged_and_untouched();
  fs::remove(folder / "CURRENT");
  expect_damaged_and_untouched();
  EXPECT_THAT(error_of(state::open_scheduler_store(folder, "id")), HasSubstr("left as it is"));
}

TEST_F(DamagedStores, DamageToTheNoteOfTheLastCommitAloneIsHarmless) {
  for (const char* note : {"", "00000000000000000904 00000000000000000004\n"}) {
    write_bytes(folder / "ACKNOWLEDGED", note);
    EXPECT_THAT(records(*open()), SizeIs(3));
  }
}

TEST_F(DamagedStores, ANodeKeepsTheDamagedFilesAndGoesOnSayingSo) {
  fs::remove(folder / "CURRENT");
  const auto damaged = files_in(folder);
  {
    const auto first = must(state::open_node_store(folder));
    EXPECT_THAT(first.opened.records, IsEmpty());
    EXPECT_THAT(first.warnings, ElementsAre(StartsWith("the store was damaged")));
  }
  EXPECT_THAT(must(state::open_node_store(folder)).warnings,
              ElementsAre(testing::EndsWith("store.damaged-1")));
  fs::remove(folder / "CURRENT");
  EXPECT_THAT(must(state::open_node_store(folder)).warnings, SizeIs(2));
  EXPECT_TRUE(files_in(temp.path("store.damaged-1")) == damaged);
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
