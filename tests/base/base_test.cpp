#include <gtest/gtest.h>

#include "base/backoff.hpp"
#include "base/host_port.hpp"

namespace berth::test {
namespace {

TEST(Backoff, DoublesFromItsFirstPauseToItsLongest) {
  constexpr Backoff<int> kBackoff{5, 30};
  EXPECT_EQ(kBackoff.after(0), 5);
  EXPECT_EQ(kBackoff.after(5), 10);
  EXPECT_EQ(kBackoff.after(20), 30);
}

TEST(HostPort, SplitsAtTheColonBeforeThePort) {
  EXPECT_EQ(split_host_port("head:7470").host, "head");
  EXPECT_EQ(split_host_port("head:7470").port, "7470");
  EXPECT_EQ(split_host_port("head").port, "");
  EXPECT_EQ(split_host_port("[::1]:53").host, "[::1]");
  EXPECT_EQ(split_host_port("[::1]:53").bare_host(), "::1");
  EXPECT_EQ(split_host_port("[::1]").host, "[::1]");
}

}  // namespace
}  // namespace berth::test
