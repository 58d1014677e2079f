#include "base/unicode.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>

namespace berth {
namespace {

constexpr utf8proc_int32_t kInvalid = -1;
constexpr utf8proc_int32_t kDelete = 0x7f;

struct Character {
  utf8proc_int32_t code = kInvalid;
  std::size_t bytes = 1;
};

Character first_of(std::string_view text) {
  utf8proc_int32_t code = kInvalid;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                      static_cast<utf8proc_ssize_t>(text.size()), &code);
  return bytes > 0 ? Character{code, static_cast<std::size_t>(bytes)} : Character{};
}

/// Unicode's property Bidi_Control, which the library does not have.
bool is_bidi_control(utf8proc_int32_t code) {
  return code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x202a && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

bool is_control(utf8proc_int32_t code) {
  const auto category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP || is_bidi_control(code);
}

std::size_t columns_of(Character character) {
  if (character.code < kDelete) return 1;
  // Terminals draw a Hangul vowel or final into its syllable, and give a spacing mark a column.
  const auto& property = *utf8proc_get_property(character.code);
  if (property.boundclass == UTF8PROC_BOUNDCLASS_V || property.boundclass == UTF8PROC_BOUNDCLASS_T)
    return 0;
  if (property.category == UTF8PROC_CATEGORY_MC) return 1;
  return static_cast<std::size_t>(utf8proc_charwidth(character.code));
}

}  // namespace

std::string escape_unicode(std::string_view text) {
  std::string escaped;
  escaped.reserve(text.size());
  while (true) {
    const auto* other = std::ranges::find_if(text, [](unsigned char c) { return c >= kDelete; });
    escaped.append(text.begin(), other);
    text = {other, text.end()};
    if (text.empty()) return escaped;
    const Character character = first_of(text);
    if (character.code == kInvalid) {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else if (is_control(character.code)) {
      escaped += fmt::format("\\u{:04x}", character.code);
    } else {
      escaped += text.substr(0, character.bytes);
    }
    text.remove_prefix(character.bytes);
  }
}

std::size_t width_of(std::string_view text) {
  std::size_t columns = 0;
  while (!text.empty()) {
    const Character character = first_of(text);
    columns += columns_of(character);
    text.remove_prefix(character.bytes);
  }
  return columns;
}

std::string_view first_columns(std::string_view text, std::size_t columns) {
  std::size_t end = 0;
  while (end < text.size()) {
    const Character character = first_of(text.substr(end));
    const std::size_t needed = columns_of(character);
    if (needed > columns) break;
    columns -= needed;
    end += character.bytes;
  }
  return text.substr(0, end);
}

}  // namespace berth
