#include <rocksdb/perf_context.h>

#include <fstream>
#include <thread>

#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using state::Store;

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
  EXPECT_NE(failure_of(Store::open(folder)).code, Failure::Code::damaged);
}

TEST_F(Stores, AnOlderFormatIsRaisedByTheFirstCommitAndNotBefore) {
  const auto stored_format = [&] {
    rocksdb::DB* opened = nullptr;
    std::string version;
    if (rocksdb::DB::OpenForReadOnly({}, folder, &opened).ok())
      std::unique_ptr<rocksdb::DB>(opened)->Get({}, "format", &version);
    return version;
  };
  must(open()->commit(node_named("a")));
  put_raw("format", "2");
  EXPECT_THAT(records(*open()), SizeIs(1));
  EXPECT_EQ(stored_format(), "2");
  must(open()->commit(node_named("b")));
  EXPECT_EQ(stored_format(), std::to_string(state::kFormatVersion));
}

TEST_F(Stores, KeysAreTheDocumentedBytes) {
  using namespace std::string_literals;
  const auto writes = job_writes(258, pb::FAILED);
  EXPECT_EQ(state::key_of(writes.at(0).record), "job/\0\0\0\0\0\0\1\2"s);
  EXPECT_EQ(state::key_of(writes.at(1).record), "done/status/\0\0\0\0\0\0\1\2"s);
  EXPECT_EQ(state::task_key(core::JobId{1}, {2, 3}, false),
            "live/task/\0\0\0\0\0\0\0\1\0\0\0\2\0\0\0\3"s);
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

TEST_F(Stores, ManyDeletionsDoNotStayAboveLiveRecordsThatLieDeep) {
  must(open()->commit(node_named("a")));
  must(open()->commit(node_named("z")));
  {
    rocksdb::DB* opened = nullptr;
    ASSERT_TRUE(rocksdb::DB::Open({}, folder, &opened).ok());
    const rocksdb::CompactRangeOptions to_third_level{.change_level = true, .target_level = 2};
    ASSERT_TRUE(
        std::unique_ptr<rocksdb::DB>(opened)->CompactRange(to_third_level, nullptr, nullptr).ok());
  }
  const auto store = open();
  const auto deletions_passed = [&] {
    rocksdb::get_perf_context()->Reset();
    EXPECT_THAT(records(*store, "live/"), SizeIs(2));
    return rocksdb::get_perf_context()->internal_delete_skipped_count;
  };
  constexpr std::uint64_t kDeletions = 25'000;
  core::Writes writes;
  for (std::uint64_t i = 0; i < kDeletions; ++i)
    core::erase(writes).mutable_node()->set_name(fmt::format("n{}", i));
  must(store->commit(writes));
  ASSERT_GE(deletions_passed(), kDeletions);
  must(store->checkpoint(temp.path("copy")));  // This flushes the deletions into a table.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (deletions_passed() > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
  EXPECT_EQ(deletions_passed(), 0U);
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

TEST_F(Stores, TheStepsInOneBatchAreCommittedAsTheyFollowedEachOther) {
  const auto store = open();
  must(store->commit(job_writes(1, pb::RUNNING)));
  core::Writes removal;
  core::erase(removal).mutable_node()->set_name("gone");
  state::Batch batch;
  for (const auto& writes :
       {job_writes(2, pb::RUNNING), node_named("gone"), job_writes(2, pb::FAILED, 1),
        job_writes(1, pb::FAILED, 2), removal, node_named("kept")})
    batch.add(writes);

  EXPECT_EQ(batch.size(), 14U);
  EXPECT_EQ(batch.history_position(), 2U);
  must(store->commit(batch));
  EXPECT_EQ(only(records(*store, "live/")).node().name(), "kept");
  EXPECT_THAT(history_page(*store), ElementsAre(2, 1));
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

}  // namespace
}  // namespace berth::test
