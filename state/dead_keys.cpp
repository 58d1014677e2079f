#include "state/dead_keys.hpp"

#include "state/keys.hpp"

namespace berth::state {
namespace {

/// They cost a start about half a millisecond.
constexpr std::uint64_t kDeletionsTolerated = 1000;

class DeadKeys final : public rocksdb::TablePropertiesCollector {
 public:
  explicit DeadKeys(int level) : level_(level) {}

  rocksdb::Status AddUserKey(const rocksdb::Slice& key, const rocksdb::Slice& /*value*/,
                             rocksdb::EntryType type, rocksdb::SequenceNumber /*sequence*/,
                             std::uint64_t /*file_size*/) override {
    if (key.starts_with(kLivePrefix)) ++(type == rocksdb::kEntryDelete ? deletions_ : records_);
    return {};
  }

  /// The first level is compacted at the store's pace.
  [[nodiscard]] bool NeedCompact() const override {
    return level_ > 0 && deletions_ > kDeletionsTolerated + records_;
  }

  rocksdb::Status Finish(rocksdb::UserCollectedProperties* /*properties*/) override { return {}; }
  [[nodiscard]] rocksdb::UserCollectedProperties GetReadableProperties() const override {
    return {};
  }
  [[nodiscard]] const char* Name() const override { return "DeadKeys"; }

 private:
  int level_;
  std::uint64_t deletions_ = 0;
  std::uint64_t records_ = 0;
};

class DeadKeyWatch final : public rocksdb::TablePropertiesCollectorFactory {
 public:
  rocksdb::TablePropertiesCollector* CreateTablePropertiesCollector(Context context) override {
    return std::make_unique<DeadKeys>(context.level_at_creation).release();
  }
  [[nodiscard]] const char* Name() const override { return "DeadKeyWatch"; }
};

}  // namespace

std::shared_ptr<rocksdb::TablePropertiesCollectorFactory> make_dead_key_watch() {
  return std::make_shared<DeadKeyWatch>();
}

}  // namespace berth::state
