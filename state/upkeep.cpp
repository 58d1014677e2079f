#include "state/upkeep.hpp"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <utility>

namespace berth::state {
namespace {

/// Entries in a second, of which a job makes 11.
constexpr std::uint64_t kBusyFrom = 20'000;
constexpr std::uint64_t kCalmBelow = 5'000;

/// The levels above it are soon rewritten.
constexpr std::size_t kFirstMergedLevel = 2;
constexpr std::size_t kFewestMerged = 3;

/// Enough of a key to tell `done/order`, `done/status`, `job` and the others apart.
std::string_view section_of(std::string_view key) {
  return key.substr(0, 6);
}

/// How many of the first tables are worth making into one.
std::size_t length_of_merge(Tables tables) {
  const std::string_view section = section_of(tables.front().smallestkey);
  std::uint64_t total = 0;
  std::uint64_t largest = 0;
  std::size_t length = 0;
  for (std::size_t count = 1; const auto& table : tables) {
    total += table.size;
    largest = std::max(largest, table.size);
    // New keys arrive at the end of each section, and would soon break up a table that spans two.
    if (table.being_compacted || section_of(table.largestkey) != section || total > kMaxMergedBytes)
      break;
    // A record is rewritten only if its table at least doubles, and so only a few times.
    if (count >= kFewestMerged && 2 * largest <= total) length = count;
    ++count;
  }
  return length;
}

bool has_room_to_merge(const rocksdb::DB& db) {
  std::error_code error;
  return std::filesystem::space(db.GetName(), error).available > 2 * kMaxMergedBytes && !error;
}

rocksdb::Status merge(rocksdb::DB* db, const std::vector<std::string>& names, int level) {
  rocksdb::CompactionOptions options;
  options.compression = rocksdb::kDisableCompressionOption;  // Which means the level's own.
  const auto status = db->CompactFiles(options, names, level);
  const bool was_overtaken = status.IsAborted() || status.IsInvalidArgument();
  return was_overtaken ? rocksdb::Status() : status;
}

}  // namespace

Pace pace_left_in(rocksdb::DB& db) {
  std::string tables;
  db.GetProperty(rocksdb::DB::Properties::kNumFilesAtLevelPrefix + "0", &tables);
  const auto gathered = parse_count(tables, std::numeric_limits<int>::max()).value_or(0);
  if (std::cmp_less(gathered + 1, kCalm.tables)) return kCalm;
  return std::cmp_greater(gathered, kStarting.tables) ? kBusy : kStarting;
}

Tables tables_to_merge(Tables level) {
  for (; !level.empty(); level = level.subspan(1)) {
    if (const std::size_t length = length_of_merge(level); length > 0) return level.first(length);
  }
  return {};
}

Upkeep::Upkeep(rocksdb::DB& db)
    : db_(&db),
      sequence_(db.GetLatestSequenceNumber()),
      pace_{db.GetOptions().level0_file_num_compaction_trigger,
            db.GetOptions().max_bytes_for_level_base} {}

rocksdb::Status Upkeep::on_tick() {
  const std::uint64_t sequence = db_->GetLatestSequenceNumber();
  const std::uint64_t entries = sequence - std::exchange(sequence_, sequence);
  const Pace pace = entries >= (pace_ == kBusy ? kCalmBelow : kBusyFrom) ? kBusy : kCalm;
  if (std::exchange(pace_, pace) != pace) {
    return db_->SetOptions({{"level0_file_num_compaction_trigger", std::to_string(pace.tables)},
                            {"max_bytes_for_level_base", std::to_string(pace.bytes)}});
  }
  return entries < kCalmBelow ? go_on_merging() : rocksdb::Status();
}

rocksdb::Status Upkeep::go_on_merging() {
  if (merging_.valid()) {
    if (merging_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return {};
    if (auto merged = merging_.get(); !merged.ok()) return merged;
  }
  rocksdb::ColumnFamilyMetaData store;
  db_->GetColumnFamilyMetaData(&store);
  for (const auto& level : std::span(store.levels).subspan(kFirstMergedLevel)) {
    std::vector<std::string> names;
    for (const auto& table : tables_to_merge(level.files)) names.push_back(table.name);
    if (names.empty() || !has_room_to_merge(*db_)) continue;
    merging_ = std::async(std::launch::async, merge, db_, std::move(names), level.level);
    break;
  }
  return {};
}

}  // namespace berth::state
