#include <sys/socket.h>

#include "net/frame.hpp"
#include "net/socket.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

using namespace std::string_literals;
using namespace std::chrono_literals;
using net::FrameReader;

std::string frame(std::uint64_t request_id) {
  pb::Envelope envelope;
  envelope.set_request_id(request_id);
  return net::encode_frame(envelope);
}

TEST(Frames, AreABigEndianLengthAndTheEnvelope) {
  EXPECT_EQ(frame(7), "\0\0\0\x02\x10\x07"s);
}

TEST(Frames, ComeOutWholeHoweverTheStreamIsCut) {
  const std::string stream = frame(1) + frame(0) + frame(70'000);
  for (std::size_t piece = 1; piece <= stream.size(); ++piece) {
    FrameReader reader;
    std::vector<std::uint64_t> ids;
    for (std::size_t at = 0; at < stream.size(); at += piece) {
      reader.feed(stream.substr(at, piece));
      while (const auto envelope = must(reader.next())) ids.push_back(envelope->request_id());
    }
    EXPECT_THAT(ids, ElementsAre(1, 0, 70'000)) << "in pieces of " << piece;
  }
}

TEST(Frames, AnOversizedOneIsRefusedBeforeItsBodyArrives) {
  FrameReader at_limit;
  at_limit.feed("\x01\0\0\0"s);
  EXPECT_FALSE(must(at_limit.next()).has_value());
  FrameReader above;
  above.feed("\x01\0\0\x01"s);
  EXPECT_EQ(error_of(above.next()), "a frame of 16777217 bytes is above the limit of 16777216");
}

TEST(Frames, RubbishIsAnError) {
  FrameReader reader;
  reader.feed(frame(1) + "\0\0\0\x03\xff\xff\xff"s);
  EXPECT_EQ(must(must(reader.next())).request_id(), 1U);
  EXPECT_EQ(error_of(reader.next()), "a frame does not hold a Berth message");
}

TEST(Sockets, WorkAtAPathLongerThanAnAddress) {
  const TempFolder temp;
  const std::string folder = temp.path(std::string(150, 'd'));
  std::filesystem::create_directory(folder);
  const auto listener = must(net::listen_at(folder + "/berth.sock"));
  const auto dialled = must(net::connect_to(folder + "/berth.sock"));
  const Fd accepted(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  ASSERT_EQ(::write(dialled.get(), "x", 1), 1);
  char byte = 0;
  ASSERT_EQ(::read(accepted.get(), &byte, 1), 1);
  EXPECT_EQ(byte, 'x');
}

TEST(Sockets, ADeadOneIsReplacedAndALiveOneIsNot) {
  const TempFolder temp;
  const std::string path = temp.path("berth.sock");
  EXPECT_EQ(failure_of(net::Redialer(path).connect_within(1ms)), ENOENT);
  must(net::listen_at(path));
  EXPECT_EQ(failure_of(net::connect_to(path)), ECONNREFUSED);
  const auto listener = must(net::listen_at(path));
  EXPECT_TRUE(net::Redialer(path).connect_within(1ms).has_value());
  EXPECT_EQ(failure_of(net::listen_at(path)), EADDRINUSE);
}

TEST(Sockets, NeverReplaceAnotherKindOfFile) {
  const TempFolder temp;
  EXPECT_EQ(failure_of(net::listen_at(temp.file("notes", "keep"))), EEXIST);
  EXPECT_EQ(read_bytes(temp.path("notes")), "keep");
}

}  // namespace
}  // namespace berth::test
