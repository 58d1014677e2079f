#pragma once

#include <map>
#include <unordered_map>

namespace berth {

/// A std::map that finds a key by its hash. A descent through 100,000 entries misses the
/// processor's cache at almost every level.
template <class Key, class Value>
class IndexedMap {
 public:
  using iterator = std::map<Key, Value>::iterator;
  using const_iterator = std::map<Key, Value>::const_iterator;

  IndexedMap() = default;
  IndexedMap(IndexedMap&&) noexcept = default;
  IndexedMap& operator=(IndexedMap&&) noexcept = default;

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool contains(const Key& key) const { return index_.contains(key); }

  iterator begin() { return entries_.begin(); }
  iterator end() { return entries_.end(); }
  [[nodiscard]] const_iterator begin() const { return entries_.begin(); }
  [[nodiscard]] const_iterator end() const { return entries_.end(); }
  [[nodiscard]] auto rend() const { return entries_.rend(); }
  [[nodiscard]] const_iterator lower_bound(const Key& key) const {
    return entries_.lower_bound(key);
  }
  [[nodiscard]] const_iterator upper_bound(const Key& key) const {
    return entries_.upper_bound(key);
  }

  Value& at(const Key& key) { return index_.at(key)->second; }
  [[nodiscard]] const Value& at(const Key& key) const { return index_.at(key)->second; }

  iterator find(const Key& key) {
    const auto found = index_.find(key);
    return found == index_.end() ? end() : found->second;
  }
  [[nodiscard]] const_iterator find(const Key& key) const {
    const auto found = index_.find(key);
    return found == index_.end() ? end() : found->second;
  }

  /// It is quickest for a key above all others.
  template <class... Arguments>
  std::pair<iterator, bool> try_emplace(const Key& key, Arguments&&... arguments) {
    const auto [slot, is_new] = index_.try_emplace(key);
    if (is_new)
      slot->second = entries_.try_emplace(end(), key, std::forward<Arguments>(arguments)...);
    return {slot->second, is_new};
  }

  /// The key has to be there.
  void erase(const Key& key) { entries_.erase(index_.extract(key).mapped()); }

 private:
  std::map<Key, Value> entries_;
  std::unordered_map<Key, iterator> index_;
};

}  // namespace berth
