#include "state/store.hpp"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/checkpoint.h>
#include <rocksdb/utilities/table_properties_collectors.h>
#include <rocksdb/write_batch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>
#include <tuple>

#include "state/bundle.hpp"
#include "state/keys.hpp"

namespace berth::state {
namespace {

namespace fs = std::filesystem;

/// Range tombstones slow every later read, so only a range with more keys than this gets one.
constexpr int kMaxPointDeletes = 1000;
/// A seek costs about as much as this many steps to the next key.
constexpr int kStepsForOneSeek = 8;
/// A start and a listing step over every deletion in their range, and RocksDB keeps a deletion for
/// as long as a lower level may hold its key. So a table is compacted further down if it has
/// `kMaxDeletions` within `kDeletionWindow` entries. That is more than one flush of a busy
/// scheduler has, since compacting after every flush would slow it down.
constexpr std::size_t kDeletionWindow = 32768;
constexpr std::size_t kMaxDeletions = 20000;
constexpr std::uint64_t kMaxManifestBytes = 32768;

/// To RocksDB a log that was cut short looks like a torn last write. This file tells them apart: it
/// has the sequence number of the last synced commit, twice, so that damage to the file itself
/// shows. It is not synced, so after a power cut it may be behind or empty, but is never ahead.
constexpr const char* kAcknowledgedFile = "ACKNOWLEDGED";

tl::unexpected<Failure> error_of(const rocksdb::Status& status) {
  // RocksDB reports a missing CURRENT file as a bad argument, and other lost files as I/O errors.
  const bool is_damage = status.IsCorruption() || status.IsPathNotFound() || status.IsNotFound() ||
                         status.IsInvalidArgument();
  if (status.IsNoSpace()) return fail(Failure::Code::disk_full, "{}", status.ToString());
  return fail(is_damage ? Failure::Code::damaged : Failure::Code::other, "{}", status.ToString());
}

tl::unexpected<Failure> damaged(std::string message) {
  return tl::unexpected(Failure(Failure::Code::damaged, std::move(message)));
}

Expected<> check(const rocksdb::Status& status) {
  if (!status.ok()) return error_of(status);
  return {};
}

/// A writer opens its tables as it needs them, so that neither its start nor its descriptors grow
/// with the history. A reader beside it opens them all at once, since the writer may remove any.
enum class TableOpening : bool { on_demand, all_at_once };

rocksdb::Options options(TableOpening tables = TableOpening::on_demand) {
  rocksdb::Options options;
  // The default mode opens a log that is corrupt in the middle, and silently drops the rest.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.write_buffer_size = 4 * kMiB;
  // Each compaction of the first level rewrites the live records, so a busy scheduler wants few of
  // them. But every read looks into each table of that level.
  options.level0_file_num_compaction_trigger = 20;
  options.level0_slowdown_writes_trigger = 40;
  options.level0_stop_writes_trigger = 60;
  options.max_bytes_for_level_base = 64 * kMiB;
  // Twice this size would cost a busy scheduler a quarter more compaction.
  options.target_file_size_base = 8 * kMiB;
  // Otherwise the sync at the end of a large compaction would delay the syncs of the log.
  options.bytes_per_sync = kMiB;
  options.compression_per_level = {rocksdb::kNoCompression, rocksdb::kNoCompression,
                                   rocksdb::kLZ4Compression};
  // Each insertion then tries the place of the last, which suits batches in the order of their
  // keys. Insertion hints would do more, but in RocksDB 7.8 a DeleteRange corrupts them.
  options.allow_concurrent_memtable_write = false;
  rocksdb::BlockBasedTableOptions table;
  table.block_size = 16384;
  // Opening a table then reads only the top of its index.
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.table_properties_collector_factories = {
      rocksdb::NewCompactOnDeletionCollectorFactory(kDeletionWindow, kMaxDeletions)};
  // The list of tables is a log of changes, which a start replays. Past this size it is rewritten.
  options.max_manifest_file_size = kMaxManifestBytes;
  options.keep_log_file_num = 3;
  options.max_log_file_size = kMiB;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.max_file_opening_threads = 1;
  options.max_open_files = tables == TableOpening::all_at_once ? -1 : 160;
  options.skip_stats_update_on_db_open = true;
  return options;
}

rocksdb::WriteOptions synced() {
  rocksdb::WriteOptions options;
  options.sync = true;
  return options;
}

std::string end_of(std::string_view prefix) {
  std::string end(prefix);
  while (!end.empty() && end.back() == '\xff') end.pop_back();
  if (end.empty()) return "\xff";
  ++end.back();
  return end;
}

/// Builds the store beside its place and renames it there, so that a folder which exists but does
/// not open is damaged, never half made.
Expected<> create(const fs::path& folder) {
  const std::string draft = folder.string() + ".new";
  std::error_code ignored;
  fs::remove_all(draft, ignored);
  ::mkdir(draft.c_str(), S_IRWXU);
  auto creating = options();
  creating.create_if_missing = true;
  rocksdb::DB* opened = nullptr;
  auto status = rocksdb::DB::Open(creating, draft, &opened);
  std::unique_ptr<rocksdb::DB> db(opened);
  if (status.ok()) status = db->Put(synced(), kFormatKey, std::to_string(kFormatVersion));
  db.reset();
  std::unique_ptr<rocksdb::Directory> parent;
  if (status.ok()) status = creating.env->RenameFile(draft, folder);
  if (status.ok()) status = creating.env->NewDirectory(folder.parent_path(), &parent);
  if (status.ok()) status = parent->Fsync();
  if (!status.ok()) return fail("{}", status.ToString());
  return {};
}

/// RocksDB opens a store whose log was deleted as if nothing had been in it.
bool has_log(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    if (file->path().extension() == ".log") return true;
  }
  return false;
}

void note_acknowledged(const fs::path& folder, std::uint64_t sequence) {
  const int file =
      ::open((folder / kAcknowledgedFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0) return;
  const std::string text = fmt::format("{0:020} {0:020}\n", sequence);
  std::ignore = ::write(file, text.data(), text.size());
  ::close(file);
}

std::uint64_t last_acknowledged(const fs::path& folder) {
  std::uint64_t sequence = 0;
  std::uint64_t copy = 0;
  std::ifstream(folder / kAcknowledgedFile) >> sequence >> copy;
  return sequence == copy ? sequence : 0;
}

Expected<pb::Record> decode(const rocksdb::Slice& key, const rocksdb::Slice& value) {
  pb::Record record;
  if (!record.ParseFromArray(value.data(), static_cast<int>(value.size())) ||
      key_of(record) != key.ToStringView()) {
    return damaged("the record with key " + key.ToString(true) + " cannot be read");
  }
  return record;
}

Expected<std::shared_ptr<Store>> open_checked(const fs::path& folder, TableOpening tables) {
  const auto acknowledged =
      last_acknowledged(folder);  // This comes first, since a daemon may be writing.
  rocksdb::DB* opened = nullptr;
  auto status = rocksdb::DB::OpenForReadOnly(options(tables), folder, &opened);
  if (!status.ok()) return error_of(status);
  auto store = std::make_shared<Store>(std::unique_ptr<rocksdb::DB>(opened));
  std::string text;
  status = opened->Get({}, kFormatKey, &text);
  if (!status.ok() && !status.IsNotFound()) return error_of(status);
  const auto version = parse_count(text, std::numeric_limits<int>::max());
  if (!version) return damaged("it has no format version");
  if (*version > kFormatVersion) {
    return fail("it has format {}, and this release reads up to {}; upgrade Berth", *version,
                kFormatVersion);
  }
  if (*version < kOldestFormatVersion) {
    return fail(
        "it has format {}, from before the first release, and Berth reads formats "
        "{} to {}; move the state folder aside to begin with an empty one",
        *version, kOldestFormatVersion, kFormatVersion);
  }
  // A checkpoint has everything in its tables.
  std::error_code error;
  if (!has_log(folder) && !fs::exists(folder / kBackupMarker, error))
    return damaged("its write-ahead log is missing");
  if (opened->GetLatestSequenceNumber() < acknowledged) {
    return damaged("its write-ahead log ends before the last acknowledged write");
  }
  return store;
}

/// Opening for writing rewrites files, so the checks are made on a read-only view first. A
/// store that is not there is created.
Expected<> check_or_create(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder / kBackupMarker, error)) {
    return fail(
        "it is a backup, and starting from it would reuse job ids; restore it with "
        "'recover-inspect repair STATE_DIR --restore BACKUP'");
  }
  // RocksDB makes its files for all to read, and they hold jobs' environments.
  if (fs::status(folder, error).permissions() != fs::perms::owner_all)
    fs::permissions(folder, fs::perms::owner_all, error);
  if (!fs::exists(folder, error)) return create(folder);
  return open_checked(folder, TableOpening::on_demand).map([](const std::shared_ptr<Store>&) {});
}

Expected<std::shared_ptr<Store>> open_for_writing(const fs::path& folder) {
  auto checked_before = options();
  checked_before.skip_checking_sst_file_sizes_on_db_open = true;
  rocksdb::DB* opened = nullptr;
  const auto status = rocksdb::DB::Open(checked_before, folder, &opened);
  if (!status.ok()) return error_of(status);
  return std::make_shared<Store>(std::unique_ptr<rocksdb::DB>(opened));
}

/// Otherwise each check would read what the last one left in memory, and never the disk.
void drop_from_page_cache(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    // Closing RocksDB's lock file would release its lock.
    if (entry->path().extension() != ".sst") continue;
    const int file = ::open(entry->path().c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) continue;
    ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    ::close(file);
  }
}

Expected<OpenedStore> with_live_records(const std::shared_ptr<Store>& store) {
  return Store::View(*store).records(kLivePrefix).map([&](std::vector<pb::Record> records) {
    return OpenedStore{store, std::move(records)};
  });
}

}  // namespace

Expected<std::shared_ptr<Store>> Store::open_read_only(const fs::path& folder) {
  return open_checked(folder, TableOpening::all_at_once);
}

Expected<std::shared_ptr<Store>> Store::open(const fs::path& folder) {
  return check_or_create(folder).and_then([&] { return open_for_writing(folder); });
}

Expected<OpenedStore> Store::load(const fs::path& folder, Access access) {
  const auto opened = access == Access::read_only ? open_read_only(folder) : open(folder);
  return opened.and_then(with_live_records);
}

Store::Store(std::unique_ptr<rocksdb::DB> db)
    : db_(std::move(db)), bundler_(std::make_unique<Bundler>()) {}

Store::~Store() = default;

fs::path Store::folder() const {
  return db_->GetName();
}

Expected<> Store::commit(const Batch& batch) {
  const auto read = [this](std::string_view key) { return View(*this).get(key); };
  auto written =
      write([&](const Batch::Visitor& add) { return bundler_->encode(batch, read, add); });
  if (!written) bundler_->reset();
  return written;
}

Expected<> Store::import(const Batch& batch) {
  return write([&](const Batch::Visitor& add) {
    batch.visit(add);
    return Expected<>();
  });
}

Expected<> Store::write(const std::function<Expected<>(const Batch::Visitor&)>& fill) {
  rocksdb::WriteBatch changes;
  if (!has_committed_) changes.Put(kFormatKey, std::to_string(kFormatVersion));
  auto filled = fill([&](std::string_view key, std::optional<std::string_view> value) {
    value ? changes.Put(key, *value) : changes.Delete(key);
  });
  if (!filled) return filled;
  return check(db_->Write(synced(), &changes)).map([&] {
    has_committed_ = true;
    note_acknowledged(db_->GetName(), db_->GetLatestSequenceNumber());
  });
}

Expected<> Store::remove(const std::vector<std::string>& keys,
                         const std::vector<std::string>& prefixes) {
  rocksdb::WriteBatch batch;
  for (const auto key : std::set<std::string_view>(keys.begin(), keys.end())) batch.Delete(key);
  // One iterator serves all prefixes in key order, since making one costs more than all the
  // deletions of a small job.
  std::string end;
  rocksdb::Slice upper;
  rocksdb::ReadOptions bounded;
  bounded.iterate_upper_bound = &upper;
  std::unique_ptr<rocksdb::Iterator> entry;
  for (const auto& prefix : std::set<std::string_view>(prefixes.begin(), prefixes.end())) {
    upper = end = end_of(prefix);
    if (!entry) entry.reset(db_->NewIterator(bounded));
    entry->Seek(prefix);
    const auto is_within = [&] { return entry->Valid() && entry->key().starts_with(prefix); };
    for (int i = 0; is_within() && i < kMaxPointDeletes; ++i, entry->Next())
      batch.Delete(entry->key());
    if (is_within()) batch.DeleteRange(entry->key(), end);
    // If damage stopped the iterator, the keys that it did not reach have to go as well.
    if (!check_read(entry->status())) batch.DeleteRange(prefix, end);
  }
  return check(db_->Write({}, &batch));
}

Expected<> Store::checkpoint(const fs::path& folder) {
  rocksdb::Checkpoint* created = nullptr;
  const auto status = rocksdb::Checkpoint::Create(db_.get(), &created);
  const std::unique_ptr<rocksdb::Checkpoint> maker(created);
  return check(status.ok() ? maker->CreateCheckpoint(folder) : status);
}

Expected<> Store::verify() {
  const auto read_afresh = [&] {
    return open_checked(folder(), TableOpening::on_demand)
        .and_then([](const std::shared_ptr<Store>& reader) { return reader->check_tables(); });
  };
  drop_from_page_cache(folder());
  // A store that is open only for reading refuses this, and removes no file anyway.
  const bool keeps_files = db_->DisableFileDeletions().ok();
  auto sound = read_afresh();
  // The reader may have caught the writer in the middle of a change. Real damage fails twice.
  if (!sound) sound = read_afresh();
  if (keeps_files) std::ignore = db_->EnableFileDeletions(false);
  if (!sound) return report_damage(sound.error());
  return {};
}

Expected<> Store::check_tables() const {
  rocksdb::ReadOptions reading;
  reading.fill_cache = false;
  const auto status = db_->VerifyChecksum(reading);
  return status.IsPathNotFound() ? Expected<>() : check_read(status);
}

std::string Store::damage() const {
  const std::scoped_lock lock(damage_mutex_);
  return damage_;
}

void Store::on_damage(std::function<void(const std::string&)> listener) {
  damage_listener_ = std::move(listener);
}

tl::unexpected<Failure> Store::report_damage(Failure error) const {
  // RocksDB gives the cause of a failed read only as text.
  const bool is_bad_sector = error.message.find(strerrordesc_np(EIO)) != std::string::npos;
  std::unique_lock lock(damage_mutex_);
  if ((error.code == Failure::Code::damaged || is_bad_sector) && damage_.empty()) {
    damage_ = error.message;
    lock.unlock();
    if (damage_listener_) damage_listener_(error.message);
  }
  return tl::unexpected(std::move(error));
}

Expected<> Store::check_read(const rocksdb::Status& status) const {
  if (!status.ok()) return report_damage(error_of(status).value());
  return {};
}

Store::View::View(const Store& store)
    : store_(&store),
      db_(store.db_.get()),
      snapshot_(db_->GetSnapshot(),
                [db = db_](const rocksdb::Snapshot* taken) { db->ReleaseSnapshot(taken); }) {}

Expected<std::optional<pb::Record>> Store::View::get(std::string_view key) const {
  rocksdb::ReadOptions reading;
  reading.snapshot = snapshot_.get();
  std::string value;
  const auto status = db_->Get(reading, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  if (!status.ok()) return store_->report_damage(error_of(status).value());
  auto record = decode(key, value);
  if (!record) return store_->report_damage(record.error());
  return std::optional(std::move(*record));
}

Expected<> Store::View::walk(std::string_view prefix, std::string_view from, bool back,
                             const Visitor& visit) const {
  const std::string end = end_of(prefix);
  const rocksdb::Slice lower(prefix);
  const rocksdb::Slice upper(end);
  rocksdb::ReadOptions reading;
  reading.snapshot = snapshot_.get();
  reading.iterate_lower_bound = &lower;
  reading.iterate_upper_bound = &upper;
  const std::unique_ptr<rocksdb::Iterator> entry(db_->NewIterator(reading));
  back ? entry->SeekForPrev(from) : entry->Seek(from);
  for (; entry->Valid(); back ? entry->Prev() : entry->Next()) {
    if (entry->key() == kFormatKey) continue;
    auto record = decode(entry->key(), entry->value());
    if (!record) return store_->report_damage(record.error());
    if (!visit(std::move(*record))) break;
  }
  return store_->check_read(entry->status());
}

Expected<> Store::View::scan(std::string_view prefix, const Visitor& visit) const {
  return scan_from(prefix, prefix, visit);
}

Expected<> Store::View::scan_from(std::string_view prefix, std::string_view from,
                                  const Visitor& visit) const {
  return walk(prefix, from, false, visit);
}

Expected<> Store::View::scan_back(std::string_view prefix, std::string_view from,
                                  const Visitor& visit) const {
  return walk(prefix, from, true, visit);
}

Expected<std::vector<pb::Record>> Store::View::records(std::string_view prefix) const {
  std::vector<pb::Record> found;
  const auto is_outside = [&](const pb::Record& part) { return !key_of(part).starts_with(prefix); };
  const auto keep = [&](pb::Record record) {
    const auto first_part = std::ssize(found) + 1;
    unbundle(std::move(record), found);
    found.erase(std::remove_if(found.begin() + first_part, found.end(), is_outside), found.end());
    return true;
  };
  return scan(prefix, keep).map([&] { return std::move(found); });
}

Store::Cursor::Cursor(const Store& store) : store_(&store) {
  rocksdb::ReadOptions reading;
  reading.fill_cache = false;
  entry_.reset(store.db_->NewIterator(reading));
}

Expected<std::optional<pb::Record>> Store::Cursor::get(std::string_view key) {
  const auto is_before = [&] { return entry_->Valid() && entry_->key().compare(key) < 0; };
  const auto is_there = [&] { return entry_->Valid() && entry_->key() == key; };
  for (int steps = 0; steps < kStepsForOneSeek && is_before(); ++steps) entry_->Next();
  if (!is_there()) entry_->Seek(key);
  if (!is_there())
    return store_->check_read(entry_->status()).map([] { return std::optional<pb::Record>(); });
  auto record = decode(entry_->key(), entry_->value());
  if (!record) return store_->report_damage(record.error());
  return std::optional(std::move(*record));
}

}  // namespace berth::state
