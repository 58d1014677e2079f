#include "state/upkeep.hpp"

#include <rocksdb/perf_context.h>
#include <rocksdb/utilities/options_util.h>

#include <thread>

#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using Level = std::vector<rocksdb::SstFileMetaData>;

int tables_gathered_in(const fs::path& folder) {
  rocksdb::DBOptions options;
  std::vector<rocksdb::ColumnFamilyDescriptor> families;
  EXPECT_TRUE(
      rocksdb::LoadLatestOptions(rocksdb::ConfigOptions(), folder, &options, &families).ok());
  return families.at(0).options.level0_file_num_compaction_trigger;
}

auto tables_in(const fs::path& folder) {
  return std::ranges::count(fs::directory_iterator(folder), ".sst",
                            [](const auto& file) { return file.path().extension(); });
}

TEST_F(Stores, TheTableThatAStartMakesIsCompactedOnlyFromTheFirstTickOn) {
  const auto start = [&] {
    return must(state::Store::load(folder, state::Access::read_write)).store;
  };
  auto store = start();
  for (int starts = 1; starts < state::kCalm.tables; ++starts) {
    must(store->commit(node_named("a")));
    store.reset();
    store = start();
    ASSERT_LT(tables_in(folder), tables_gathered_in(folder));
  }
  ASSERT_EQ(tables_in(folder), state::kCalm.tables);
  must(store->keep_pace());
  EXPECT_EQ(tables_gathered_in(folder), state::kCalm.tables);
}

TEST_F(Stores, ItCompactsLessOftenOnlyWhileItIsBusy) {
  const auto store = open();
  const auto tables_gathered_after = [&](int entries) {
    core::Writes writes;
    for (int i = 0; i < entries; ++i) core::put(writes).mutable_node()->set_name(std::to_string(i));
    must(store->commit(writes));
    must(store->keep_pace());
    return tables_gathered_in(folder);
  };
  EXPECT_EQ(tables_gathered_after(10'000), state::kCalm.tables);
  EXPECT_EQ(tables_gathered_after(25'000), state::kBusy.tables);
  EXPECT_EQ(tables_gathered_after(10'000), state::kBusy.tables);
  EXPECT_EQ(tables_gathered_after(1), state::kCalm.tables);
}

/// Tables of job records, named by their positions.
Level level_of(std::initializer_list<std::uint64_t> mebibytes) {
  Level level;
  for (const auto size : mebibytes) {
    auto& table = level.emplace_back();
    table.file_number = level.size() - 1;
    table.size = size * kMiB;
    table.smallestkey = state::job_key(core::JobId{2 * level.size()});
    table.largestkey = state::job_key(core::JobId{(2 * level.size()) + 1});
  }
  return level;
}

std::vector<std::uint64_t> merged_of(const Level& level) {
  std::vector<std::uint64_t> positions;
  for (const auto& table : state::tables_to_merge(level)) positions.push_back(table.file_number);
  return positions;
}

TEST(Merging, TakesThreeOrMoreNeighboursIfTheLargestDoubles) {
  EXPECT_THAT(merged_of({}), IsEmpty());
  EXPECT_THAT(merged_of(level_of({8, 8})), IsEmpty());
  EXPECT_THAT(merged_of(level_of({24, 8, 8})), IsEmpty());
  EXPECT_THAT(merged_of(level_of({24, 8, 8, 8})), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(merged_of(level_of({100, 8, 8, 8, 100})), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(merged_of(level_of({250, 8, 8, 8, 100})), ElementsAre(1, 2, 3));
}

TEST(Merging, StopsAtAnotherSectionAndAtATableInUse) {
  Level level = level_of({8, 8, 8, 8, 8});
  level[4].largestkey = "live/cluster";
  EXPECT_THAT(merged_of(level), ElementsAre(0, 1, 2, 3));
  level[0].being_compacted = true;
  EXPECT_THAT(merged_of(level), ElementsAre(1, 2, 3));
}

TEST(Merging, AHistoryThatGrowsByATableAtATimeStaysInFewAndIsSeldomRewritten) {
  constexpr std::uint64_t kTables = 256;
  const auto added = level_of({8}).front();
  Level level;
  std::uint64_t rewritten = 0;
  for (std::uint64_t i = 0; i < kTables; ++i) {
    level.push_back(added);
    for (state::Tables run; !(run = state::tables_to_merge(level)).empty();) {
      const auto first = level.begin() + (run.data() - level.data());
      for (const auto& table : run.subspan(1)) first->size += table.size;
      ASSERT_LE(first->size, state::kMaxMergedBytes);
      rewritten += first->size;
      level.erase(first + 1, first + std::ssize(run));
    }
    ASSERT_LE(level.size(), 8 + (i / 16));
  }
  EXPECT_LE(rewritten, 4 * kTables * added.size);
}

class DeepTables : public Stores {
 protected:
  /// Makes a table of the third level from each, in a store that is closed.
  void add_tables(const std::vector<core::Writes>& tables) {
    open();
    rocksdb::DB* opened = nullptr;
    ASSERT_TRUE(rocksdb::DB::Open({}, folder, &opened).ok());
    const std::unique_ptr<rocksdb::DB> db(opened);
    for (const auto& table : tables) {
      for (const auto& write : table)
        ASSERT_TRUE(
            db->Put({}, state::key_of(write.record), write.record.SerializeAsString()).ok());
      ASSERT_TRUE(db->Flush({}).ok());
      rocksdb::ColumnFamilyMetaData store;
      db->GetColumnFamilyMetaData(&store);
      ASSERT_TRUE(db->CompactFiles({}, {store.levels[0].files.at(0).name}, 2).ok());
    }
  }

  static bool comes_true(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::yield();
    }
    return true;
  }
};

TEST_F(DeepTables, DeletionsDoNotStayAboveLiveRecordsThatLieDeep) {
  add_tables({{node_named("a").front(), node_named("z").front()}});
  const auto store = open();
  const auto deletions_passed = [&] {
    rocksdb::get_perf_context()->Reset();
    EXPECT_THAT(records(*store, state::kLivePrefix), SizeIs(2));
    return rocksdb::get_perf_context()->internal_delete_skipped_count;
  };
  for (int table = 0; table < state::kCalm.tables; ++table) {
    core::Writes writes;
    for (int i = 0; i < 1000; ++i)
      core::erase(writes).mutable_node()->set_name(fmt::format("n{}-{}", i, table));
    must(store->commit(writes));
    ASSERT_GE(deletions_passed(), 1000U);
    must(store->checkpoint(temp.path(fmt::format("copy-{}", table))));  // It makes a table.
  }
  EXPECT_TRUE(comes_true([&] { return deletions_passed() == 0; }));
}

class SmallTables : public DeepTables {
 protected:
  static constexpr std::uint64_t kJobs = 200;

  void SetUp() override {
    if (fs::space(temp.path("")).available <= 2 * state::kMaxMergedBytes)
      GTEST_SKIP() << "the disk is too full for a merge";
    std::vector<core::Writes> tables(20);
    for (std::uint64_t job = 0; job < kJobs; ++job)
      tables[job / 10].push_back(job_writes(job + 1, pb::FAILED).front());
    add_tables(tables);
  }
};

TEST_F(SmallTables, ACalmStoreMergesThemWhileItIsWrittenAndReadAndLosesNothing) {
  auto store = open();
  ASSERT_GE(tables_in(folder), 20);
  const auto frozen = must(state::Store::open_read_only(folder));
  std::uint64_t jobs = kJobs;
  EXPECT_TRUE(comes_true([&] {
    must(store->commit(job_writes(++jobs, pb::FAILED)));
    must(store->keep_pace());
    EXPECT_THAT(records(*store, "job/"), SizeIs(jobs));
    return tables_in(folder) < 5;
  }));
  store.reset();
  EXPECT_THAT(records(*frozen, "job/"), SizeIs(kJobs));
  EXPECT_THAT(records(*open(), "job/"), SizeIs(jobs));
}

TEST_F(SmallTables, ABusyStoreLeavesThem) {
  core::Writes writes;
  for (int i = 0; i < 6000; ++i) core::put(writes).mutable_node()->set_name(std::to_string(i));
  auto store = open();
  must(store->commit(writes));
  must(store->keep_pace());
  store.reset();  // It waits for a merge.
  EXPECT_GE(tables_in(folder), 20);
}

}  // namespace
}  // namespace berth::test
