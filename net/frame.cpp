#include "net/frame.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <cstring>

namespace berth::net {

namespace {

constexpr std::size_t kKeptBufferBytes = 65536;

}  // namespace

std::string encode_frame(const google::protobuf::MessageLite& envelope) {
  std::string frame(sizeof(std::uint32_t), '\0');
  envelope.AppendToString(&frame);
  const std::uint32_t length = htonl(static_cast<std::uint32_t>(frame.size() - sizeof length));
  std::memcpy(frame.data(), &length, sizeof length);
  return frame;
}

void FrameReader::feed(std::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_.append(bytes);
}

Expected<std::optional<pb::Envelope>> FrameReader::next() {
  pb::Envelope envelope;
  const auto complete = read_into(envelope);
  if (!complete) return tl::unexpected(complete.error());
  if (!*complete) return std::nullopt;
  return envelope;
}

Expected<bool> FrameReader::read_into(google::protobuf::MessageLite& envelope) {
  std::string_view unread = std::string_view(buffer_).substr(consumed_);
  std::uint32_t length = 0;
  if (unread.size() < sizeof length) return false;
  std::memcpy(&length, unread.data(), sizeof length);
  length = ntohl(length);
  if (length > kMaxFrameBytes) {
    return tl::unexpected(
        fmt::format("a frame of {} bytes is above the limit of {}", length, kMaxFrameBytes));
  }
  unread.remove_prefix(sizeof length);
  if (unread.size() < length) return false;
  if (!envelope.ParseFromArray(unread.data(), static_cast<int>(length))) {
    return tl::unexpected(std::string("a frame does not hold a Berth message"));
  }
  consumed_ += sizeof length + length;
  // An idle connection must not keep the room that one large frame took.
  if (length > kKeptBufferBytes) {
    buffer_.erase(0, std::exchange(consumed_, 0));
    buffer_.shrink_to_fit();
  }
  return true;
}

}  // namespace berth::net
