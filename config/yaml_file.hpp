#pragma once

// Strict reading of YAML. Each reader takes a node and stores what it finds; each error begins
// with the file and the line.

#include <yaml-cpp/yaml.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/amounts.hpp"

namespace berth::config {

/// A node of a file, and the keys that lead to it.
class Value {
 public:
  using Reader = std::function<Expected<>(const Value&)>;

  /// The file's one document. An empty file is an empty map.
  static Expected<Value> load(const std::filesystem::path& file);

  /// An object that comes from no file. Its paths have to be absolute, and none is looked at.
  static Expected<Value> from_json(std::string_view text);

  [[nodiscard]] bool has_file() const { return !file_.empty(); }

  /// Refuses a relative path where there is no folder for it to start at.
  [[nodiscard]] Expected<> check_path(std::string_view path) const;

  [[nodiscard]] tl::unexpected<Failure> error(std::string_view problem) const;

  /// The one that the file is in.
  [[nodiscard]] std::filesystem::path folder() const { return file_.parent_path(); }

  [[nodiscard]] bool is_list() const { return node_.IsSequence(); }
  [[nodiscard]] bool is_map() const { return node_.IsMap(); }
  [[nodiscard]] bool is_empty() const { return node_.IsNull(); }

  [[nodiscard]] Expected<std::string> text() const;

  /// A path, which is relative to the file's folder.
  [[nodiscard]] Expected<std::string> path() const;

  /// Hands the text to `take`, and adds the place to its error.
  Expected<> with_text(const std::function<Expected<>(const std::string&)>& take) const;

  /// Visits a list's items. Any other value counts as a list of one.
  Expected<> each_item(const Reader& read) const;

  /// Visits a map's entries, with those of `<<` merged in. A repeated key is an error.
  Expected<> each_entry(
      const std::function<Expected<>(const std::string&, const Value&)>& read) const;

  /// Reads a map whose keys are all among `readers`. An unknown one names the nearest valid key.
  Expected<> read_keys(const std::map<std::string, Reader>& readers) const;

 private:
  using Entries = std::vector<std::pair<std::string, Value>>;

  Value(std::filesystem::path file, const YAML::Node& node, std::string name, int line)
      : file_(std::move(file)), node_(node), name_(std::move(name)), line_(line) {}

  Expected<> collect(Entries& entries, int& merges_left) const;

  std::filesystem::path file_;
  YAML::Node node_;
  std::string name_;
  int line_;
};

/// A reader that stores `parse(text)` in `target`.
template <class T, class Parse>
Value::Reader parsed(T& target, Parse parse) {
  return [&target, parse](const Value& value) {
    return value.with_text([&](const std::string& text) {
      return parse(text).map([&](auto result) { target = static_cast<T>(std::move(result)); });
    });
  };
}

Value::Reader path_into(std::string& target);

/// Reads a number from 1 to `max`.
std::function<Expected<std::uint64_t>(std::string_view)> count_up_to(std::uint64_t max);

/// A time that is longer than 0.
Expected<Duration> parse_interval(std::string_view text);

Expected<std::int32_t> parse_priority(std::string_view text);
Expected<bool> parse_bool(std::string_view text);
Expected<std::string> parse_name(std::string_view text);

}  // namespace berth::config
