#include "devices/script/json_place.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace berth::devices {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 16;
constexpr std::size_t kMaxQuotedBytes = 100;

const Json kAbsent;

std::string shortened(std::string_view text) {
  return printable(text.substr(0, kMaxQuotedBytes)) + (text.size() > kMaxQuotedBytes ? "..." : "");
}

bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string && (c == '[' || c == '{')) ++depth;
    if (!in_string && (c == ']' || c == '}')) --depth;
  }
  return depth > kMaxDepth;
}

/// `position` counts bytes from 1.
std::string describe_syntax_error(std::string_view text, std::size_t position) {
  if (position > text.size()) return "the JSON is cut short: " + quote_start(text);
  const auto before = text.substr(0, position - 1);
  const auto line_start = before.rfind('\n') + 1;
  const auto column = before.size() - line_start;
  const auto shown = text.substr(before.size() - std::min(column, kMaxQuotedBytes / 2));
  return fmt::format("line {}, column {} is not JSON: {}", std::ranges::count(before, '\n') + 1,
                     column + 1, quote_start(shown.substr(0, shown.find('\n'))));
}

}  // namespace

struct JsonPlace::Document {
  Json root;
  std::string error;
};

std::string quote_start(std::string_view text) {
  return fmt::format("'{}'", shortened(text));
}

JsonPlace::JsonPlace(std::shared_ptr<Document> document, const Json& value, std::string place)
    : document_(std::move(document)), value_(&value), place_(std::move(place)) {}

Expected<JsonPlace> JsonPlace::parse(std::string_view text) {
  if (trim(text).empty()) return fail("it is empty");
  if (is_too_deep(text)) return fail("it is nested more than {} deep", kMaxDepth);
  try {
    const auto document = std::make_shared<Document>(Document{Json::parse(text), {}});
    return JsonPlace(document, document->root, "");
  } catch (const Json::parse_error& error) {
    return tl::unexpected(describe_syntax_error(text, error.byte));
  } catch (const Json::out_of_range&) {
    return fail("it has a number that is too large");
  }
}

bool JsonPlace::is_present() const {
  return !value_->is_null();
}

bool JsonPlace::is_list() const {
  return value_->is_array();
}

JsonPlace JsonPlace::operator[](const std::string& key) const {
  const bool found = expect(value_->is_object(), "an object") && value_->contains(key);
  return {document_, found ? value_->at(key) : kAbsent,
          place_ + (place_.empty() ? "" : ".") + shortened(key)};
}

std::vector<std::string> JsonPlace::keys() const {
  std::vector<std::string> all;
  if (!expect(value_->is_object(), "an object")) return all;
  for (const auto& entry : value_->items()) all.push_back(entry.key());
  return all;
}

std::vector<JsonPlace> JsonPlace::items() const {
  std::vector<JsonPlace> all;
  if (!expect(is_list(), "a list")) return all;
  if (!expect(value_->size() <= kMaxItems, fmt::format("up to {} items", kMaxItems))) return all;
  for (const Json& item : *value_) {
    all.push_back({document_, item, fmt::format("{}[{}]", place_, all.size())});
    if (item.is_null()) all.back().refuse("it is null");
  }
  return all;
}

std::string JsonPlace::text() const {
  return expect(value_->is_string(), "a string") ? value_->get<std::string>() : "";
}

std::string JsonPlace::as_text() const {
  return value_->is_number() || value_->is_boolean() ? value_->dump() : text();
}

std::optional<bool> JsonPlace::flag() const {
  if (!expect(value_->is_boolean(), "true or false")) return std::nullopt;
  return value_->get<bool>();
}

std::optional<double> JsonPlace::number(double least, double most) const {
  const bool fits =
      value_->is_number() && value_->get<double>() >= least && value_->get<double>() <= most;
  if (!expect(fits, fmt::format("a number from {} to {}", least, most))) return std::nullopt;
  return value_->get<double>();
}

std::optional<std::int64_t> JsonPlace::count(std::int64_t most) const {
  const bool fits =
      value_->is_number_unsigned() && std::cmp_less_equal(value_->get<std::uint64_t>(), most);
  if (!expect(fits, fmt::format("a whole number from 0 to {}", most))) return std::nullopt;
  return value_->get<std::int64_t>();
}

void JsonPlace::allow_only(const std::vector<std::string>& known_keys) const {
  for (const auto& key : keys()) {
    if (std::ranges::count(known_keys, key) > 0) continue;
    (*this)[key].refuse(fmt::format("unknown key; did you mean '{}'?", nearest(key, known_keys)));
    return;
  }
}

void JsonPlace::refuse(std::string_view why) const {
  if (error().empty())
    document_->error = fmt::format("{}{}{}", place_, place_.empty() ? "" : ": ", why);
}

const std::string& JsonPlace::error() const {
  return document_->error;
}

bool JsonPlace::expect(bool fits, std::string_view what) const {
  if (is_present() && !fits && error().empty())
    refuse(fmt::format("expected {}, not {}", what, shortened(value_->dump())));
  return is_present() && fits;
}

}  // namespace berth::devices
