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

#include "core/amounts.hpp"

namespace berth::config {

/// A node of a file, and the keys that lead to it.
class Value {
 public:
  using Reader = std::function<core::Result<>(const Value&)>;

  /// The file's one document. An empty file is an empty map.
  static core::Result<Value> load(const std::filesystem::path& file);

  /// An object that comes from no file. Its paths have to be absolute, and none is looked at.
  static core::Result<Value> from_json(std::string_view text);

  [[nodiscard]] bool has_file() const { return !file_.empty(); }

  /// Refuses a relative path where there is no folder for it to start at.
  [[nodiscard]] core::Result<> check_path(std::string_view path) const;

  [[nodiscard]] tl::unexpected<std::string> error(std::string_view problem) const;

  /// The one that the file is in.
  [[nodiscard]] std::filesystem::path folder() const { return file_.parent_path(); }

  [[nodiscard]] bool is_list() const { return node_.IsSequence(); }
  [[nodiscard]] bool is_map() const { return node_.IsMap(); }
  [[nodiscard]] bool is_empty() const { return node_.IsNull(); }

  [[nodiscard]] core::Result<std::string> text() const;

  /// A path, which is relative to the file's folder.
  [[nodiscard]] core::Result<std::string> path() const;

  /// Hands the text to `take`, and adds the place to its error.
  core::Result<> with_text(const std::function<core::Result<>(const std::string&)>& take) const;

  /// Visits a list's items. Any other value counts as a list of one.
  core::Result<> each_item(const Reader& read) const;

  /// Visits a map's entries, with those of `<<` merged in. A repeated key is an error.
  core::Result<> each_entry(
      const std::function<core::Result<>(const std::string&, const Value&)>& read) const;

  /// Reads a map whose keys are all among `readers`. An unknown one names the nearest valid key.
  core::Result<> read_keys(const std::map<std::string, Reader>& readers) const;

 private:
  using Entries = std::vector<std::pair<std::string, Value>>;

  Value(std::filesystem::path file, const YAML::Node& node, std::string name, int line)
      : file_(std::move(file)), node_(node), name_(std::move(name)), line_(line) {}

  core::Result<> collect(Entries& entries, int& merges_left) const;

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
std::function<core::Result<std::uint64_t>(std::string_view)> count_up_to(std::uint64_t max);

/// A time that is longer than 0.
core::Result<core::Duration> parse_interval(std::string_view text);

core::Result<std::int32_t> parse_priority(std::string_view text);
core::Result<bool> parse_bool(std::string_view text);
core::Result<std::string> parse_name(std::string_view text);

}  // namespace berth::config
