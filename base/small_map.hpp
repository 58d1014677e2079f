#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace berth {

/// A map by name, in the order of the names, for the handful of resources that a job or a node has.
/// It is one block of memory, so adding or erasing an entry moves the others.
template <class Value>
class SmallMap {
 public:
  using value_type = std::pair<std::string, Value>;
  using const_iterator = std::vector<value_type>::const_iterator;

  SmallMap() = default;
  SmallMap(std::initializer_list<value_type> entries) {
    for (const auto& [name, value] : entries) (*this)[name] = value;
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const_iterator begin() const { return entries_.begin(); }
  [[nodiscard]] const_iterator end() const { return entries_.end(); }

  [[nodiscard]] const_iterator find(std::string_view name) const {
    if (size() <= kUsualSize) return std::ranges::find(entries_, name, kNameOf);
    const auto found = place_of(name);
    return found != end() && found->first == name ? found : end();
  }

  [[nodiscard]] bool contains(std::string_view name) const { return find(name) != end(); }

  /// Throws, as a standard map does, if the name is not there.
  [[nodiscard]] const Value& at(std::string_view name) const {
    return entries_.at(find(name) - begin()).second;
  }

  Value& operator[](std::string_view name) {
    if (const auto found = find(name); found != end()) return entries_[found - begin()].second;
    entries_.reserve(kUsualSize);
    return entries_.emplace(place_of(name), name, Value())->second;
  }

  void erase(std::string_view name) {
    if (const auto found = find(name); found != end()) entries_.erase(found);
  }

  bool operator==(const SmallMap&) const = default;

 private:
  /// CPU, memory and two kinds of device. Up to here a look at each is faster than bisection.
  static constexpr std::size_t kUsualSize = 4;
  static constexpr auto kNameOf = &value_type::first;

  [[nodiscard]] const_iterator place_of(std::string_view name) const {
    return std::ranges::lower_bound(entries_, name, {}, kNameOf);
  }

  std::vector<value_type> entries_;
};

}  // namespace berth
