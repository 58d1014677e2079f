#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"

namespace berth::devices {

/// A value in a JSON text, with its place there, such as `devices[2].paths`. A read that fails
/// gives an empty answer and notes why, so that a reader checks `error` once, at its end. A null
/// counts as absent.
class JsonPlace {
 public:
  static constexpr std::size_t kMaxItems = 1024;  ///< In one list.

  /// Refuses deep nesting before it builds anything.
  static Expected<JsonPlace> parse(std::string_view text);

  [[nodiscard]] bool is_present() const;
  [[nodiscard]] bool is_list() const;

  [[nodiscard]] JsonPlace operator[](const std::string& key) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] std::vector<JsonPlace> items() const;
  [[nodiscard]] std::string text() const;
  /// Also takes a number or a boolean, as it is written.
  [[nodiscard]] std::string as_text() const;
  [[nodiscard]] std::optional<bool> flag() const;
  [[nodiscard]] std::optional<double> number(double least, double most) const;
  [[nodiscard]] std::optional<std::int64_t> count(std::int64_t most) const;

  void allow_only(const std::vector<std::string>& known_keys) const;
  void refuse(std::string_view why) const;

  /// The first refusal anywhere in the text, or an empty one.
  [[nodiscard]] const std::string& error() const;

 private:
  struct Document;

  JsonPlace(std::shared_ptr<Document> document, const nlohmann::json& value, std::string place);

  /// Whether the value is there and `fits`.
  [[nodiscard]] bool expect(bool fits, std::string_view what) const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* value_;
  std::string place_;
};

/// The start of a text, in quotes and safe to show.
std::string quote_start(std::string_view text);

}  // namespace berth::devices
