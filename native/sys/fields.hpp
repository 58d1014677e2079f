#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace berth::native {

std::optional<std::int64_t> to_number(std::string_view text);

/// Writes any bytes as one line: a newline is written `\n` and a backslash `\\`.
std::string escape(std::string_view value);
std::string unescape(std::string_view text);

/// 64-bit FNV-1a: the same in every release and on every machine.
std::uint64_t stable_hash(std::string_view text);

/// The text format of the small files that outlive an upgrade: a line `KIND VERSION`, then
/// `key=value` lines, then a line with a checksum of all that. Keys may repeat, and readers ignore
/// the ones they do not know. Values are escaped.
class Fields {
 public:
  static constexpr int kVersion = 1;

  /// Returns nothing if the text is damaged, of another kind or of a later version.
  static std::optional<Fields> parse(std::string_view kind, std::string_view text);
  [[nodiscard]] std::string format(std::string_view kind) const;

  Fields& add(std::string_view key, std::string_view value);
  Fields& add(std::string_view key, std::int64_t value);
  Fields& add_all(std::string_view key, const std::vector<std::string>& values);

  /// Returns an empty text if the key is absent.
  [[nodiscard]] std::string text(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> all(std::string_view key) const;

  template <class Number = std::int64_t>
  [[nodiscard]] Number number(std::string_view key) const {
    return static_cast<Number>(to_number(text(key)).value_or(0));
  }

 private:
  std::vector<std::pair<std::string, std::string>> entries_;
};

}  // namespace berth::native
