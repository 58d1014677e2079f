#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "core/model/step.hpp"
#include "state/batch.hpp"

namespace rocksdb {
class DB;
class Iterator;
class Snapshot;
class Status;
}  // namespace rocksdb

namespace berth::state {

/// Format 2 had no JobOutcome, which `add_missing_outcomes` makes up for, and its release would
/// retry a job whose input is spent. Its records are valid as they are, so a commit only raises the
/// number.
inline constexpr int kFormatVersion = 3;
/// The format of the first release.
inline constexpr int kOldestFormatVersion = 2;

/// A file of this name in a store's folder marks a backup, which no daemon may start from.
inline constexpr const char* kBackupMarker = "BACKUP";

enum class Access : bool { read_write, read_only };

class Bundler;
class Store;

/// A store, and the records that its state machine starts from.
struct OpenedStore {
  std::shared_ptr<Store> store;
  std::vector<pb::Record> records;
};

/// A RocksDB of `pb::Record`s. One thread may write while others read.
class Store {
 public:
  /// Creates the store if `folder` does not exist. One of an unknown format is refused untouched,
  /// and one that is damaged is never opened with less than it held: only a torn last write, which
  /// was never acknowledged, is dropped.
  static Expected<std::shared_ptr<Store>> open(const std::filesystem::path& folder);

  /// A frozen view that changes no file, whether or not a daemon has the store open.
  static Expected<std::shared_ptr<Store>> open_read_only(const std::filesystem::path& folder);

  /// Opens the store, and reads its live records.
  static Expected<OpenedStore> load(const std::filesystem::path& folder, Access access);

  explicit Store(std::unique_ptr<rocksdb::DB> db);
  ~Store();

  [[nodiscard]] std::filesystem::path folder() const;

  /// Applies all the writes or none, and returns once they are synced.
  Expected<> commit(const Batch& batch);

  /// Like `commit`, but it bundles nothing. It is for filling a new store, where the records of one
  /// job may come in any order and in several batches.
  Expected<> import(const Batch& batch);

  /// Removes keys, and all keys under prefixes, at once. The removal is not synced.
  Expected<> remove(const std::vector<std::string>& keys, const std::vector<std::string>& prefixes);

  /// Makes `folder` a copy of the store as it is now, while writing goes on.
  Expected<> checkpoint(const std::filesystem::path& folder);

  /// Reads from the disk all that a start would, and checks every block of every table, while
  /// writing goes on.
  Expected<> verify();

  /// Checks every block of every table. If a writer has removed a table meanwhile, it stops there
  /// and reports success.
  [[nodiscard]] Expected<> check_tables() const;

  /// The first damage that a read or `verify` has met, or nothing. Any thread may ask.
  [[nodiscard]] std::string damage() const;

  /// `listener` is called with that damage, by the thread that meets it. It must be set before
  /// other threads use the store.
  void on_damage(std::function<void(const std::string&)> listener);

  /// The store as it was at one instant. It must not outlive the store.
  class View {
   public:
    using Visitor = std::function<bool(pb::Record)>;

    explicit View(const Store& store);

    [[nodiscard]] Expected<std::optional<pb::Record>> get(std::string_view key) const;

    /// Visits the records under `prefix` in key order while `visit` returns true.
    [[nodiscard]] Expected<> scan(std::string_view prefix, const Visitor& visit) const;

    /// Like `scan`, from the first key that is not below `from`.
    [[nodiscard]] Expected<> scan_from(std::string_view prefix, std::string_view from,
                                       const Visitor& visit) const;

    /// Like `scan`, but backwards, from the last key that is not above `from`.
    [[nodiscard]] Expected<> scan_back(std::string_view prefix, std::string_view from,
                                       const Visitor& visit) const;

    /// The records under `prefix`. The other methods give entries as they are stored. This one
    /// takes each bundle that it meets apart, and keeps the parts whose own keys have the prefix.
    [[nodiscard]] Expected<std::vector<pb::Record>> records(std::string_view prefix) const;

   private:
    [[nodiscard]] Expected<> walk(std::string_view prefix, std::string_view from, bool back,
                                  const Visitor& visit) const;

    const Store* store_;
    rocksdb::DB* db_;
    std::shared_ptr<const rocksdb::Snapshot> snapshot_;
  };

  /// Reads single records of the store as it was when the cursor was made. For many keys in
  /// ascending order it is quicker than `View::get`. It must not outlive the store.
  class Cursor {
   public:
    explicit Cursor(const Store& store);

    [[nodiscard]] Expected<std::optional<pb::Record>> get(std::string_view key);

   private:
    const Store* store_;
    std::shared_ptr<rocksdb::Iterator> entry_;
  };

 private:
  /// `fill` passes the entries of one synced write to its visitor.
  Expected<> write(const std::function<Expected<>(const Batch::Visitor&)>& fill);
  /// If the error is the first damage, stores it and tells the listener. Returns the error.
  tl::unexpected<Failure> report_damage(Failure error) const;
  [[nodiscard]] Expected<> check_read(const rocksdb::Status& status) const;

  std::unique_ptr<rocksdb::DB> db_;
  std::unique_ptr<Bundler> bundler_;
  bool has_committed_ = false;
  mutable std::mutex damage_mutex_;
  mutable std::string damage_;
  std::function<void(const std::string&)> damage_listener_;
};

}  // namespace berth::state
