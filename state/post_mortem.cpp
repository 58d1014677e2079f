#include "state/post_mortem.hpp"

#include <rocksdb/db.h>

#include <cstdlib>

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

/// Returns whether it got to the end.
bool read_leniently(const fs::path& folder, std::vector<pb::Record>& records) {
  const auto db = open_with(folder, rocksdb::WALRecoveryMode::kSkipAnyCorruptedRecords);
  if (!db) return false;
  records.clear();
  const std::unique_ptr<rocksdb::Iterator> entry(db->NewIterator({}));
  for (entry->SeekToFirst(); entry->Valid(); entry->Next()) {
    pb::Record record;
    if (record.ParseFromString(entry->value().ToString()) &&
        key_of(record) == entry->key().ToStringView()) {
      records.push_back(std::move(record));
    }
  }
  return entry->status().ok();
}

std::vector<pb::Record> salvage(const fs::path& folder) {
  std::vector<pb::Record> records;
  if (read_leniently(folder, records)) return records;
  // RocksDB's repair rebuilds the list of files and drops bad blocks, in place.
  std::error_code error;
  std::string copy = fs::temp_directory_path(error) / "berth-salvage-XXXXXX";
  if (::mkdtemp(copy.data()) == nullptr) return records;
  fs::copy(folder, copy, error);
  std::vector<pb::Record> repaired;
  if (rocksdb::RepairDB(copy, rocksdb::Options()).ok()) read_leniently(copy, repaired);
  fs::remove_all(copy, error);
  return repaired.size() > records.size() ? repaired : records;
}

}  // namespace

core::Result<PostMortem> examine_store(const fs::path& folder) {
  auto records = Store::open_read_only(folder).and_then(
      [](const std::shared_ptr<Store>& store) { return Store::View(*store).records(""); });
  if (records) {
    const bool torn = !open_with(folder, rocksdb::WALRecoveryMode::kAbsoluteConsistency);
    return PostMortem{std::move(*records), {}, torn};
  }
  if (!records.error().damaged)
    return core::fail("cannot read {}: {}", folder.string(), records.error().message);
  return PostMortem{salvage(folder), records.error().message};
}

}  // namespace berth::state
