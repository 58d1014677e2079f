#pragma once

// When a store compacts, and what. A busy one saves work, and a calm one makes its next start
// quick.

#include <rocksdb/db.h>

#include <cstdint>
#include <future>
#include <span>

#include "base/amounts.hpp"

namespace berth::state {

/// How much gathers in the first two levels before it is compacted.
struct Pace {
  int tables;
  std::uint64_t bytes;

  bool operator==(const Pace&) const = default;
};

/// Every flush overlaps all of the first level, so reads and starts are quickest if that is small.
inline constexpr Pace kCalm{4, 16 * kMiB};
/// A start makes a table of the log. Until the first tick, that one is no reason to compact.
inline constexpr Pace kStarting{kCalm.tables + 2, kCalm.bytes};
/// Every compaction rewrites the live records. With 100,000 jobs this halves their cost.
inline constexpr Pace kBusy{20, 64 * kMiB};

/// The pace to open a store at, so that no compaction competes with its start.
Pace pace_left_in(rocksdb::DB& db);

using Tables = std::span<const rocksdb::SstFileMetaData>;

inline constexpr std::uint64_t kMaxMergedBytes = 256 * kMiB;

/// The first neighbours among a level's tables that are worth making into one, or none. Each table
/// costs a start 14 us, and RocksDB leaves keys that only ascend, as the history's do, in small
/// ones.
Tables tables_to_merge(Tables level);

/// It must not outlive the database.
class Upkeep {
 public:
  explicit Upkeep(rocksdb::DB& db);

  /// Due about once a second. It does not wait for a merge, so a later call gives that one's error.
  rocksdb::Status on_tick();

 private:
  rocksdb::Status go_on_merging();

  rocksdb::DB* db_;
  std::uint64_t sequence_;  // At the last tick.
  Pace pace_;
  std::future<rocksdb::Status> merging_;
};

}  // namespace berth::state
