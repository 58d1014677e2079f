#include "state/post_mortem.hpp"

#include <rocksdb/db.h>

#include <algorithm>
#include <cstdlib>

#include "state/bundle.hpp"
#include "state/keys.hpp"

namespace berth::state {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<rocksdb::DB> open_with(const fs::path& folder, rocksdb::WALRecoveryMode mode) {
  rocksdb::Options options;
  options.wal_recovery_mode = mode;
  rocksdb::DB* opened = nullptr;
  rocksdb::DB::OpenForReadOnly(options, folder, &opened);
  return std::unique_ptr<rocksdb::DB>(opened);
}

/// What can be read from either end of a store up to the first bad block, in the order of the keys.
struct Readable {
  std::vector<pb::Record> head;
  std::vector<pb::Record> tail;
  bool whole = false;  ///< The head has it all.
};

Readable read_leniently(const fs::path& folder) {
  Readable found;
  const auto db = open_with(folder, rocksdb::WALRecoveryMode::kSkipAnyCorruptedRecords);
  if (!db) return found;
  std::unique_ptr<rocksdb::Iterator> entry(db->NewIterator({}));
  const auto keep_in = [&](std::vector<pb::Record>& records) {
    pb::Record record;
    if (record.ParseFromString(entry->value().ToString()) &&
        key_of(record) == entry->key().ToStringView()) {
      records.push_back(std::move(record));
    }
  };
  for (entry->SeekToFirst(); entry->Valid(); entry->Next()) keep_in(found.head);
  found.whole = entry->status().ok();
  if (found.whole) return found;
  const std::string reached = found.head.empty() ? "" : key_of(found.head.back());
  entry.reset(db->NewIterator({}));
  for (entry->SeekToLast(); entry->Valid() && entry->key().compare(reached) > 0; entry->Prev())
    keep_in(found.tail);
  std::ranges::reverse(found.tail);
  return found;
}

/// RocksDB's repair rebuilds the list of files in place, and leaves out each table that is damaged.
std::vector<pb::Record> read_repaired_copy(const fs::path& folder) {
  std::error_code error;
  std::string copy = fs::temp_directory_path(error) / "berth-salvage-XXXXXX";
  if (::mkdtemp(copy.data()) == nullptr) return {};
  fs::copy(folder, copy, error);
  std::vector<pb::Record> records;
  if (rocksdb::RepairDB(copy, rocksdb::Options()).ok()) records = read_leniently(copy).head;
  fs::remove_all(copy, error);
  return records;
}

/// The repaired copy fills only the gap, so that one bad block does not cost its whole table.
std::vector<pb::Record> salvage(const fs::path& folder, bool& hides_live_statuses_only) {
  auto [records, tail, whole] = read_leniently(folder);
  if (whole) return std::move(records);
  const std::string after = records.empty() ? "" : key_of(records.back());
  const std::string before = tail.empty() ? "\xff" : key_of(tail.front());
  const bool history_is_whole = after > kHistoryPrefix && !after.starts_with(kHistoryPrefix);
  hides_live_statuses_only = history_is_whole && before > status_key(core::JobId{0}, false) &&
                             after < status_key(core::JobId{UINT64_MAX}, false);
  for (auto& record : read_repaired_copy(folder)) {
    const std::string key = key_of(record);
    if (after < key && key < before) records.push_back(std::move(record));
  }
  std::ranges::move(tail, std::back_inserter(records));
  return std::move(records);
}

}  // namespace

Expected<PostMortem> examine_store(const fs::path& folder) {
  auto records = Store::open_read_only(folder).and_then([](const std::shared_ptr<Store>& store) {
    return store->check_tables().and_then([&] { return Store::View(*store).records(""); });
  });
  if (records) {
    const bool torn = !open_with(folder, rocksdb::WALRecoveryMode::kAbsoluteConsistency);
    return PostMortem{std::move(*records), {}, torn};
  }
  if (records.error().code != Failure::Code::damaged)
    return fail("cannot read {}: {}", folder.string(), records.error().message);
  PostMortem found{{}, records.error().message};
  for (pb::Record& record : salvage(folder, found.hides_live_statuses_only))
    unbundle(std::move(record), found.records);
  return found;
}

}  // namespace berth::state
