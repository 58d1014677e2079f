#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tl/expected.hpp>

#include "base/failure.hpp"
#include "proto/wire.pb.h"

namespace berth::net {

inline constexpr std::size_t kMaxFrameBytes = std::size_t{16} << 20;

/// A 4-byte big-endian length and the envelope.
std::string encode_frame(const google::protobuf::MessageLite& envelope);

/// Splits a byte stream into envelopes. A length is checked before its body is awaited.
class FrameReader {
 public:
  void feed(std::string_view bytes);

  /// The next envelope, or nothing until more is fed. After an error the stream is useless.
  Expected<std::optional<pb::Envelope>> next();

  /// The same for an envelope of another protocol. Returns whether there was a whole frame.
  Expected<bool> read_into(google::protobuf::MessageLite& envelope);

  /// The bytes that wait for the rest of their frame.
  [[nodiscard]] std::size_t buffered() const { return buffer_.size() - consumed_; }

 private:
  std::string buffer_;
  std::size_t consumed_ = 0;
};

}  // namespace berth::net
