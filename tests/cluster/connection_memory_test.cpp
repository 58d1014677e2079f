#include <deque>

#include "base/amounts.hpp"
#include "client/client.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

std::int64_t resident_bytes(pid_t pid) {
  const std::string status = read(fmt::format("/proc/{}/status", pid));
  constexpr std::string_view kLabel = "VmRSS:";
  return 1024 * std::stoll(status.substr(status.find(kLabel) + kLabel.size()));
}

TEST(Connections, DoNotKeepTheRoomThatALargeAnswerTook) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the address sanitizer holds on to freed memory";
#endif
  constexpr std::int64_t kConnections = 300;
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  Words flags{"--hold"};
  for (int i = 0; i < 10; ++i)
    flags.push_back(fmt::format("--env=LARGE_{}={}", i, std::string(100'000, 'x')));
  pb::Envelope large;
  large.mutable_show_job()->set_job(std::stoull(cluster.submit(flags + Words{"--", "true"})));
  pb::Envelope small;
  small.mutable_list_nodes();

  const std::int64_t before = resident_bytes(cluster.pid_of("scheduler"));
  std::deque<client::Client> clients;
  for (std::int64_t i = 0; i < kConnections; ++i) {
    auto& client = clients.emplace_back(cluster.file("berth.sock"));
    ASSERT_GT(client.call(large, std::nullopt).value().ByteSizeLong(), 1'000'000U);
    ASSERT_TRUE(client.call(small, std::nullopt));
  }
  EXPECT_LT(resident_bytes(cluster.pid_of("scheduler")) - before, kConnections * kMiB / 3);
}

}  // namespace
}  // namespace berth::test
