#include "core/model/encoding.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <cstdint>

namespace berth::core {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr std::uint32_t kLengthDelimited = 2;
constexpr std::size_t kMaxHeaderBytes = 10;

}  // namespace

void append_field(std::string& message, int number, std::string_view value) {
  std::array<std::uint8_t, kMaxHeaderBytes> header{};
  const std::uint32_t tag = (static_cast<std::uint32_t>(number) << 3U) | kLengthDelimited;
  const std::uint8_t* end = CodedOutputStream::WriteVarint32ToArray(
      static_cast<std::uint32_t>(value.size()),
      CodedOutputStream::WriteTagToArray(tag, header.data()));
  message.append(reinterpret_cast<const char*>(header.data()), end - header.data()).append(value);
}

std::string as_field(int number, std::string_view value) {
  std::string message;
  message.reserve(kMaxHeaderBytes + value.size());
  append_field(message, number, value);
  return message;
}

std::string_view take_field(std::string_view& message) {
  CodedInputStream input(reinterpret_cast<const std::uint8_t*>(message.data()),
                         static_cast<int>(message.size()));
  input.ReadTag();
  std::uint32_t size = 0;
  input.ReadVarint32(&size);
  const std::string_view value = message.substr(input.CurrentPosition(), size);
  message.remove_prefix(input.CurrentPosition() + value.size());
  return value;
}

}  // namespace berth::core
