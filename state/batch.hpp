#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/step.hpp"

namespace berth::state {

/// Writes as the bytes that the store will hold. Encoding a record where it was made, while it is
/// in that processor's cache, costs far less than handing it to the store's thread.
class Batch {
 public:
  /// With no value, the key is erased.
  using Visitor = std::function<void(std::string_view key, std::optional<std::string_view> value)>;

  Batch() = default;
  Batch(const core::Writes& writes) { add(writes); }  // NOLINT(*-explicit-*)

  void add(const core::Writes& writes);

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  /// The number of writes that were added, including those that later ones replace.
  [[nodiscard]] std::size_t size() const { return writes_; }

  /// The highest position of a HistoryEntry among them, or 0.
  [[nodiscard]] std::uint64_t history_position() const { return history_position_; }

  /// The positions of the history entries that it erases, because their jobs go on after all.
  [[nodiscard]] const std::vector<std::uint64_t>& withdrawn_positions() const { return withdrawn_; }

  /// Visits the last write to each key, in the order of the keys. The views that it passes are
  /// valid until the batch changes.
  void visit(const Visitor& visitor) const;

 private:
  struct Entry {
    std::size_t offset = 0;  // Where the key is in `bytes_`. The value follows it.
    std::size_t key_size = 0;
    std::optional<std::size_t> value_size;
  };

  void append(std::string_view key, const pb::Record* record);

  std::string bytes_;
  std::vector<Entry> entries_;
  std::size_t writes_ = 0;
  std::uint64_t history_position_ = 0;
  std::vector<std::uint64_t> withdrawn_;
};

}  // namespace berth::state
