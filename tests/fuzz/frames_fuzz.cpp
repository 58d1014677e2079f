// The input is what a peer sends. However it is split, the reader has to agree with a plain walk
// over the whole of it, and give each envelope and each refusal as soon as it has the bytes for it.

#include <functional>
#include <limits>
#include <random>
#include <vector>

#include "net/frame.hpp"
#include "tests/fuzz/target.hpp"

namespace berth::fuzz {
namespace {

constexpr std::size_t kHeaderBytes = 4;
constexpr std::size_t kHeapSlack = std::size_t{1} << 20;

struct ExpectedFrame {
  std::size_t due_at = 0;               ///< The number of bytes that settles it.
  std::optional<std::string> envelope;  ///< Serialized, or nothing for a refusal.
};

std::vector<ExpectedFrame> walk(std::string_view stream) {
  std::vector<ExpectedFrame> expected;
  for (std::size_t at = 0; at + kHeaderBytes <= stream.size();) {
    std::size_t length = 0;
    for (const char byte : stream.substr(at, kHeaderBytes))
      length = (length << 8U) | static_cast<unsigned char>(byte);
    at += kHeaderBytes;
    if (length > net::kMaxFrameBytes) {
      expected.push_back({at, std::nullopt});
      break;
    }
    if (at + length > stream.size()) break;
    pb::Envelope envelope;
    const bool parsed = envelope.ParseFromString(std::string(stream.substr(at, length)));
    at += length;
    expected.push_back({at, parsed ? std::optional(envelope.SerializeAsString()) : std::nullopt});
    if (!parsed) break;
  }
  return expected;
}

/// Feeds the stream in pieces of 1 to `max_piece` bytes. Unless `eager`, it sometimes feeds more
/// while envelopes wait.
void check_split(std::string_view stream, const std::vector<ExpectedFrame>& expected,
                 std::size_t max_piece, bool eager) {
  std::minstd_rand random(std::hash<std::string_view>()(stream));
  const std::size_t heap_limit = heap_bytes() + (2 * stream.size()) + kHeapSlack;
  net::FrameReader reader;
  auto awaited = expected.begin();
  for (std::size_t fed = 0; fed < stream.size();) {
    const auto piece = stream.substr(fed, 1 + (random() % max_piece));
    reader.feed(piece);
    fed += piece.size();
    while (eager || fed == stream.size() || random() % 2 == 0) {
      const auto next = reader.next();
      if (awaited == expected.end() || awaited->due_at > fed) {
        require(next && !*next, "the reader waits for the rest of a frame");
        break;
      }
      if (!awaited->envelope) {
        require(!next, "a bad frame is refused at once, and one above the limit before its body");
        return;
      }
      require(next && *next && (*next)->SerializeAsString() == *awaited->envelope,
              "each envelope arrives whole, once and in order");
      ++awaited;
    }
  }
  require(heap_bytes() <= heap_limit, "memory follows the bytes received, not a length in them");
}

void check_encoding(const std::string& serialized) {
  pb::Envelope envelope;
  require(envelope.ParseFromString(serialized), "an envelope can be passed on");
  const std::string frame = net::encode_frame(envelope);
  const auto read = walk(frame);
  require(read.size() == 1 && read[0].due_at == frame.size() && read[0].envelope == serialized,
          "an encoded frame reads back");
}

}  // namespace

void try_input(std::string_view input) {
  google::protobuf::SetLogHandler(nullptr);
  const auto expected = walk(input);
  check_split(input, expected, 1, true);
  check_split(input, expected, 16, false);
  check_split(input, expected, std::numeric_limits<std::uint32_t>::max(), true);
  for (const auto& frame : expected) {
    if (frame.envelope) check_encoding(*frame.envelope);
  }
}

}  // namespace berth::fuzz
