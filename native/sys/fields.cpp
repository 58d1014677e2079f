#include "native/sys/fields.hpp"

#include <charconv>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

std::string header(std::string_view kind) {
  return std::string(kind) + ' ' + std::to_string(Fields::kVersion) + '\n';
}

std::string checksum_line(std::string_view text) {
  return "checksum=" + std::to_string(stable_hash(text)) + '\n';
}

}  // namespace

std::string escape(std::string_view value) {
  std::string text;
  for (const char c : value) {
    if (c == '\n' || c == '\\') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text;
}

std::string unescape(std::string_view text) {
  std::string value;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\' && i + 1 < text.size()) {
      value += text[++i] == 'n' ? '\n' : '\\';
    } else {
      value += text[i];
    }
  }
  return value;
}

std::optional<std::int64_t> to_number(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 14695981039346656037U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 1099511628211U;
  return hash;
}

std::optional<Fields> Fields::parse(std::string_view kind, std::string_view text) {
  const std::string_view covered = text.substr(0, text.rfind("\nchecksum=") + 1);
  if (!covered.starts_with(header(kind)) || text.substr(covered.size()) != checksum_line(covered)) {
    return std::nullopt;
  }
  Fields fields;
  for (const auto line : split(covered.substr(header(kind).size()), '\n')) {
    const auto equals = line.find('=');
    fields.add(line.substr(0, equals), unescape(line.substr(equals + 1)));
  }
  return fields;
}

std::string Fields::format(std::string_view kind) const {
  std::string text = header(kind);
  for (const auto& [key, value] : entries_) {
    text.append(key).append(1, '=').append(escape(value)).append(1, '\n');
  }
  return text + checksum_line(text);
}

Fields& Fields::add(std::string_view key, std::string_view value) {
  entries_.emplace_back(key, value);
  return *this;
}

Fields& Fields::add(std::string_view key, std::int64_t value) {
  return add(key, std::to_string(value));
}

Fields& Fields::add_all(std::string_view key, const std::vector<std::string>& values) {
  for (const auto& value : values) add(key, value);
  return *this;
}

std::string Fields::text(std::string_view key) const {
  for (const auto& [name, value] : entries_) {
    if (name == key) return value;
  }
  return {};
}

std::vector<std::string> Fields::all(std::string_view key) const {
  std::vector<std::string> values;
  for (const auto& [name, value] : entries_) {
    if (name == key) values.push_back(value);
  }
  return values;
}

}  // namespace berth::native
