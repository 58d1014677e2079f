#include <future>

#include "state/keys.hpp"
#include "state/node_store.hpp"
#include "state/post_mortem.hpp"
#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using state::Store;

std::map<std::string, std::string> files_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& file : fs::directory_iterator(folder)) {
    files[file.path().filename()] = read_bytes(file);
  }
  return files;
}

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

  /// The tables that this flushes stay as they are. A Store might compact them before it closes.
  [[nodiscard]] std::unique_ptr<rocksdb::DB> open_uncompacted() const {
    rocksdb::Options options;
    options.disable_auto_compactions = true;
    options.compression = rocksdb::kNoCompression;
    rocksdb::DB* opened = nullptr;
    if (const auto status = rocksdb::DB::Open(options, folder, &opened); !status.ok())
      throw std::runtime_error(status.ToString());
    return std::unique_ptr<rocksdb::DB>(opened);
  }

  void expect_damaged_and_untouched() {
    const auto before = files_in(folder);
    EXPECT_EQ(failure_of(Store::open(folder)).code, Failure::Code::damaged);
    EXPECT_TRUE(files_in(folder) == before);
  }
};

TEST_F(Stores, ANewerFormatIsRefusedWithNoByteChanged) {
  open();
  const std::string newer = std::to_string(state::kFormatVersion + 1);
  put_raw("format", newer);
  const auto before = files_in(folder);
  EXPECT_THAT(error_of(state::open_scheduler_store(folder, "id")),
              HasSubstr("it has format " + newer));
  EXPECT_THAT(error_of(state::open_node_store(folder)), HasSubstr("upgrade Berth"));
  EXPECT_TRUE(files_in(folder) == before);
}

TEST_F(Stores, AFormatFromBeforeTheFirstReleaseIsRefusedWithNoByteChanged) {
  open();
  put_raw("format", "1");
  const auto before = files_in(folder);
  const auto names_the_format = HasSubstr("it has format 1, from before the first release");
  EXPECT_THAT(error_of(state::open_scheduler_store(folder, "id")), names_the_format);
  EXPECT_THAT(error_of(state::open_node_store(folder)), names_the_format);
  EXPECT_THAT(error_of(state::examine_store(folder)), names_the_format);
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
  auto db = open_uncompacted();
  for (int table = 0; table < 40; ++table)
    ASSERT_TRUE(db->Put({}, fmt::format("done/{}", table), "").ok() && db->Flush({}).ok());
  db.reset();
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
  auto db = open_uncompacted();
  const auto put_node = [&](const std::string& name) {
    const pb::Record record = node_named(name).front().record;
    return db->Put({}, state::key_of(record), record.SerializeAsString()).ok();
  };
  for (std::size_t node = 0; node < kNodes; ++node) ASSERT_TRUE(put_node(name_of(node)));
  ASSERT_TRUE(db->Flush({}).ok());
  // This second table has a record from the middle of the first.
  ASSERT_TRUE(put_node(name_of(kNodes / 2) + "-beside") && db->Flush({}).ok());
  db.reset();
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

TEST_F(DamagedStores, AVerificationSeesTheLogOfAnOpenStoreCutShort) {
  const auto store = open();
  must(store->commit(node_named("d")));
  must(store->verify());
  EXPECT_THAT(store->damage(), IsEmpty());
  fs::resize_file(log(), 0);
  EXPECT_FALSE(store->verify());
  EXPECT_THAT(store->damage(), HasSubstr("write-ahead log"));
}

TEST_F(DamagedStores, AVerificationBesideAWriterFindsNoDamage) {
  const auto store = open();
  auto writing = std::async(std::launch::async, [&] {
    for (int i = 0; i < 400; ++i)
      must(store->commit(node_named(std::to_string(i % 50) + std::string(50'000, 'x'))));
  });
  while (writing.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    must(store->verify());
  writing.get();
  EXPECT_THAT(store->damage(), IsEmpty());
}

TEST_F(DamagedStores, AReadThatMeetsDamageFailsAndReportsItOnce) {
  put_raw("job/bad", "no record");
  const auto store = open();
  std::vector<std::string> reports;
  store->on_damage([&](const std::string& what) { reports.push_back(what); });
  EXPECT_FALSE(Store::View(*store).get("job/bad"));
  EXPECT_FALSE(Store::View(*store).records("job/"));
  EXPECT_THAT(reports, ElementsAre(store->damage()));
  EXPECT_THAT(store->damage(), HasSubstr("cannot be read"));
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

}  // namespace
}  // namespace berth::test
