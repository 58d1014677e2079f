#include "http/encodings.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <charconv>

#include "native/sys/files.hpp"

namespace berth::http {
namespace {

/// Replaces each `%XX` by its byte and each `+` by `plus`. Any other `%` stands for itself.
std::string percent_decoded(std::string_view text, char plus) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    unsigned char byte = 0;
    if (text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      at += 2;
    } else {
      decoded += text[at] == '+' ? plus : text[at];
    }
  }
  return decoded;
}

/// Splits the text at the first `separator`. If there is none, the second part is empty.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const std::size_t at = text.find(separator);
  return {text.substr(0, at), at == text.npos ? std::string_view() : text.substr(at + 1)};
}

}  // namespace

void decode_target(std::string_view target, Request& request) {
  const auto [path, query] = cut(cut(target, '#').first, '?');
  request.path = percent_decoded(path, '+');
  for (const std::string_view parameter : native::split(query, '&')) {
    const auto [name, value] = cut(parameter, '=');
    if (!name.empty())
      request.query.emplace(percent_decoded(name, ' '), percent_decoded(value, ' '));
  }
}

std::optional<std::string> gzip(std::string_view bytes) {
  constexpr int kWindowBitsForGzip = MAX_WBITS + 16;
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kWindowBitsForGzip,
                   kDefaultMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
    return std::nullopt;
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> cleanup(&stream, deflateEnd);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) return std::nullopt;
  return packed.substr(0, stream.total_out);
}

}  // namespace berth::http
