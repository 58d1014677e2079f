#include "state/batch.hpp"

#include <algorithm>

#include "state/keys.hpp"

namespace berth::state {

void Batch::add(const core::Writes& writes) {
  writes_ += writes.size();
  for (const auto& [record, erase] : writes) {
    if (const auto former = erase ? std::nullopt : former_key_of(record)) append(*former, nullptr);
    append(key_of(record), erase ? nullptr : &record);
    if (!record.has_history_entry()) continue;
    if (erase) {
      withdrawn_.push_back(record.history_entry().position());
    } else {
      history_position_ = std::max(history_position_, record.history_entry().position());
    }
  }
}

void Batch::append(std::string_view key, const pb::Record* record) {
  Entry& entry = entries_.emplace_back(Entry{bytes_.size(), key.size()});
  bytes_ += key;
  if (record == nullptr) return;
  record->AppendToString(&bytes_);
  entry.value_size = bytes_.size() - entry.offset - key.size();
}

void Batch::visit(const Visitor& visitor) const {
  const std::string_view bytes = bytes_;
  const auto key_in = [&](const Entry& entry) {
    return bytes.substr(entry.offset, entry.key_size);
  };
  std::vector<Entry> sorted = entries_;
  std::ranges::stable_sort(sorted, {}, key_in);
  for (auto entry = sorted.begin(); entry != sorted.end(); ++entry) {
    if (entry + 1 != sorted.end() && key_in(entry[1]) == key_in(*entry)) continue;
    std::optional<std::string_view> value;
    if (entry->value_size)
      value = bytes.substr(entry->offset + entry->key_size, *entry->value_size);
    visitor(key_in(*entry), value);
  }
}

}  // namespace berth::state
