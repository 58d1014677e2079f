// Nodes and clients that reach the scheduler over TLS on loopback, and what a peer may take up.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <random>

#include "client/client.hpp"
#include "native/sys/users.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using namespace std::string_literals;

/// Tests run side by side, so each takes a loopback address of its own.
std::string own_loopback_host() {
  const auto pid = static_cast<unsigned>(::getpid());
  return fmt::format("127.{}.{}.{}", 1 + (pid >> 16U), (pid >> 8U) & 0xffU, pid & 0xffU);
}

bool is_hung_up(const Fd& socket) {
  pollfd hangup{socket.get(), POLLRDHUP, 0};
  return ::poll(&hangup, 1, 0) == 1;
}

/// Returns whether all was sent before the other end hung up.
bool send_all(const net::Connection& connection, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto moved = connection.write(bytes);
    if (moved.closed()) return false;
    bytes.remove_prefix(moved.bytes);
    pollfd ready{connection.socket.get(), moved.wait_for, 0};
    if (moved.wait_for != 0) ::poll(&ready, 1, 1000);
  }
  return true;
}

pb::Envelope request_for_nodes() {
  pb::Envelope request;
  request.set_protocol(pb::PROTOCOL_CURRENT);
  request.mutable_list_nodes();
  return request;
}

/// A cluster whose node dials HOST:PORT with a certificate.
class Hosts : public ::testing::Test {
 protected:
  static constexpr std::uint16_t kPort = 17470;

  void SetUp() override {
    if (me_.empty()) GTEST_SKIP() << "needs a user with an account";
    cluster_.up({"--demo-gpus", "2"});
    cert({"init"});
    cert({"node", "node-1"});
    cert({"user", me_, "--out", "me.pem"});
    cert({"user", "guest"});
    cert({"admin", "operator"});
    cluster_.configure("scheduler", "certificate", "ca/scheduler.pem\nlisten: " + address_);
    cluster_.configure("node-1", "scheduler", address_ + "\ncertificate: node-1.pem");
  }

  void cert(const Words& arguments) {
    cluster_.must(Words{"cert"} + arguments + Words{"--dir", "ca"});
  }

  [[nodiscard]] Words cli_of(const std::string& holder) const {
    return {"env",
            "-C",
            "/",
            "BERTH_ADDRESS=" + address_,
            "BERTH_CERTIFICATE=" + cluster_.file(holder + ".pem"),
            program("berth")};
  }
  Ran as(const std::string& holder, const Words& arguments) const {
    return run(cli_of(holder) + arguments);
  }

  [[nodiscard]] net::Credentials credentials_of(const std::string& holder) const {
    return net::Credentials::load(cluster_.file(holder + ".pem")).value();
  }
  [[nodiscard]] client::Client client_of(const std::string& holder) const {
    client::Client made(address_);
    made.use_credentials(credentials_of(holder));
    return made;
  }

  /// The scheduler's words for refusing a hello.
  [[nodiscard]] std::string hello_as(const std::string& holder, const std::string& node) const {
    pb::Envelope request;
    request.mutable_node_hello()->set_name(node);
    const auto answer = client_of(holder).call(request, std::nullopt);
    return answer ? "accepted" : answer.error().message;
  }

  [[nodiscard]] static Fd connect_without_tls() {
    Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(kPort), {::inet_addr(own_loopback_host().c_str())}};
    EXPECT_EQ(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
    return socket;
  }

  /// Restarts the scheduler with so few descriptors that its limits are in reach: 64 connections
  /// for each user, and 32 that have yet to show a certificate.
  void leave_few_descriptors() {
    cluster_.kill("scheduler");
    ASSERT_EQ(run(Words{"prlimit", "--nofile=512"} + cluster_.cli() + Words{"up", "--dir", "."})
                  .exit_code,
              0);
  }

  void await_log(const std::string& daemon, const std::string& words) const {
    eventually(daemon + " logs: " + words,
               [&] { return contains(cluster_.log_of(daemon), words); });
  }

  void expect_service() const {
    EXPECT_EQ(as("me", {"run", "--gpu", "1", "--", "echo", "ok"}).out, "ok\n");
  }

  Cluster cluster_;
  std::string address_ = fmt::format("{}:{}", own_loopback_host(), kPort);
  std::string me_ = native::find_account(::geteuid()).value_or(native::Account()).name;
};

TEST_F(Hosts, ACertificateRunsJobsAsTheAccountOfItsName) {
  BERTH_NEEDS_ROOT();
  cert({"user", "nobody"});
  EXPECT_EQ(as("nobody", {"run", "--", "id", "-u"}).out, "65534\n");
  const Json job = cluster_.show("1");
  EXPECT_EQ(job["user"], "nobody");
  EXPECT_TRUE(job["uid"].is_null());
  // The same name on the socket is the same user.
  EXPECT_EQ(run(cluster_.cli(kNobody) + Words{"logs", "1"}).out, "65534\n");
  expect_refusal(as("guest", {"logs", "1"}), 1, "belongs to another user");
  EXPECT_EQ(as("operator", {"logs", "1"}).out, "65534\n");

  expect_refusal(as("guest", {"run", "--", "true"}), 125, "no account named guest");
  expect_refusal(run(cluster_.cli(54321) + Words{"submit", "--", "true"}), 1,
                 "uid 54321 has no account");
  cluster_.configure("node-1", "allow_root_jobs", "false");
  expect_refusal(as("me", {"submit", "--", "true"}), 1, "jobs as root are refused");
}

TEST_F(Hosts, LargeRequestsAndOutputPassAndARunRidesOutBothRestarts) {
  const std::string gate = cluster_.file("gate");
  Words padding;
  for (const char* name : {"A=", "B=", "C="})
    padding = padding + Words{"-e", name + std::string(100'000, 'x')};
  Background running(
      cli_of("me") + Words{"run"} + padding +
      Words{
          "--", "sh", "-c",
          R"(echo ${#C}; until [ -e "$0" ]; do sleep 0.02; done; head -c 3000000 /dev/zero; exit 3)",
          gate});
  eventually("it has started", [&] { return running.out() == "100000\n"; });
  cluster_.kill("scheduler");
  cluster_.kill("node-1");
  cluster_.up();
  write(gate, "");
  EXPECT_EQ(running.wait(), 3) << running.err();
  EXPECT_EQ(running.out().size(), 3'000'007U);
}

TEST_F(Hosts, EachRoleMayDoOnlyItsOwnPart) {
  cert({"node", "node-2"});
  cert({"user", "node-3"});
  EXPECT_THAT(hello_as("node-2", "node-1"), HasSubstr("that of node node-2, not of node node-1"));
  EXPECT_THAT(hello_as("node-3", "node-3"), HasSubstr("that of user node-3, not of node node-3"));
  EXPECT_THAT(hello_as("operator", "node-1"), HasSubstr("not of node node-1"));
  expect_refusal(as("node-2", {"submit", "--", "true"}), 1, "only for that node's manager");
  for (const Words& command : {Words{"drain", "node-1"},
                               {"label", "node-1", "a=b"},
                               {"reload"},
                               {"remove-node", "node-1"},
                               {"backup", "/x"}}) {
    expect_refusal(as("me", command), 1, "only an admin");
  }
  expect_refusal(as("operator", {"backup", cluster_.file("backup")}), 1, "on the scheduler's host");
  EXPECT_EQ(as("operator", {"drain", "node-1"}).exit_code, 0);
  EXPECT_EQ(cluster_.json({"nodes"})[0]["drain"]["by"], "operator");

  write(cluster_.file("posing.yaml"),
        fmt::format(
            "state_dir: posing\nsocket: posing.sock\nlisten: {}:{}\ncertificate: node-2.pem\n",
            own_loopback_host(), kPort + 1));
  expect_refusal(run({program("berth-scheduler"), "--config", cluster_.file("posing.yaml")}), 1,
                 "has the role node");
}

TEST_F(Hosts, AnotherClustersCertificateOrAnExpiredOrBrokenOneIsRefused) {
  cluster_.must({"cert", "init", "--dir", "other-ca"});
  cluster_.must({"cert", "admin", "stranger", "--dir", "other-ca"});
  expect_refusal(as("stranger", {"jobs"}), 1, "from another cluster's authority");

  // One that trusts this cluster, and is not trusted by it.
  const auto authority_at = [](const std::string& pem) { return pem.rfind("-----BEGIN"); };
  const std::string stranger = read(cluster_.file("stranger.pem"));
  const std::string own = read(cluster_.file("me.pem"));
  write(cluster_.file("forged.pem"),
        stranger.substr(0, authority_at(stranger)) + own.substr(authority_at(own)));
  expect_refusal(as("forged", {"jobs"}), 1, "unknown ca");
  await_log("scheduler", "its certificate is from another cluster's authority");

  write(cluster_.file("cut.pem"), own.substr(0, authority_at(own)));
  expect_refusal(as("cut", {"jobs"}), 1, "not a whole file from 'berth cert'");
  expect_refusal(as("absent", {"jobs"}), 1, "BERTH_CERTIFICATE");
  cert({"user", "brief", "--valid", "1s"});
  eventually("it has expired",
             [&] { return contains(as("brief", {"jobs"}).err, "it has expired"); });

  // As saved from a mail on Windows.
  std::string mailed = "Here is your file:\r\n";
  for (const auto& line : lines_of(own)) mailed += line + "\r\n";
  write(cluster_.file("mailed.pem"), mailed);
  EXPECT_EQ(as("mailed", {"jobs"}).exit_code, 0);
}

TEST_F(Hosts, RevokingANameEndsItsConnectionsAndNoJob) {
  const std::string job = cluster_.submit_held({});
  const Json task = cluster_.await(job, "running");
  auto connected = client_of("guest");
  ASSERT_TRUE(connected.list_nodes());
  cert({"revoke", "user", "guest"});
  expect_refusal(as("guest", {"jobs"}), 1, "the certificate of guest is revoked");
  eventually("its open connection is closed", [&] { return !connected.list_nodes(); });

  cert({"revoke", "node", "node-1"});
  await_log("node-1", "the certificate of node node-1 is revoked");
  EXPECT_EQ(cluster_.json({"nodes"})[0]["state"], "offline");
  EXPECT_TRUE(is_alive(task["pid"]));

  cert({"node", "node-1", "--out", "again.pem"});
  cluster_.configure("node-1", "certificate", "again.pem");
  cluster_.release(job, 6);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 6);
  expect_refusal(as("guest", {"jobs"}), 1, "revoked");
  EXPECT_EQ(cluster_.json({"cert", "list", "--dir", "ca"})[1]["state"], "revoked");
}

TEST_F(Hosts, AnEmptiedListLiftsNoRevocation) {
  cert({"revoke", "user", "guest"});
  expect_refusal(as("guest", {"jobs"}), 1, "revoked");
  write(cluster_.file("ca/revoked"), "");
  expect_refusal(as("guest", {"jobs"}), 1, "revoked");
  cluster_.kill("scheduler");
  cluster_.up();
  expect_refusal(as("guest", {"jobs"}), 1, "revoked");
  EXPECT_EQ(as("me", {"jobs"}).exit_code, 0);
}

TEST_F(Hosts, ATokenEndsWithItsCertificate) {
  cert({"user", "brief", "--valid", "1h"});
  auto brief = client_of("brief");
  pb::AddToken request;
  request.set_digest(std::string(64, 'a'));
  request.set_valid_ms(86'400'000);
  const pb::Token token = brief.add_token(request).value();
  EXPECT_NEAR(static_cast<double>(token.expires_at() - token.created_at()), 3'600'000, 120'000);
}

TEST_F(Hosts, CertCommandsOverwriteNothing) {
  expect_refusal(cluster_.berth({"cert", "init", "--dir", "ca"}), 1, "has an authority already");
  expect_refusal(cluster_.berth({"cert", "user", "guest", "--dir", "ca"}), 1, "File exists");
  expect_refusal(cluster_.berth({"cert", "user", "../x", "--dir", "ca"}), 2,
                 "not an account's name");
  expect_refusal(cluster_.berth({"cert", "user", "x", "--dir", "none"}), 1, "berth cert init");
  expect_refusal(cluster_.berth({"cert", "revoke", "node", "guest", "--dir", "ca"}), 1,
                 "no certificate was issued");
  EXPECT_EQ(
      run({"stat", "-c", "%a", cluster_.file("guest.pem"), cluster_.file("ca/authority.pem")}).out,
      "600\n600\n");
}

TEST_F(Hosts, AWrongClientCostsOnlyItsConnection) {
  std::string noise(4096, '\0');
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): the same noise on each run.
  std::ranges::generate(noise, [&] { return static_cast<char>(random()); });
  std::vector<net::Connection> wrong;
  for (const auto& bytes : {"GET / HTTP/1.1\r\n\r\n"s, noise, "\xff\xff\xff\xff"s, ""s,
                            "\x16\x03\x01\x02\x00\x01"s, net::encode_frame(request_for_nodes())}) {
    send_all(wrong.emplace_back(net::Connection{connect_without_tls()}), bytes);
    if (bytes == net::encode_frame(request_for_nodes())) continue;
    send_all(wrong.emplace_back(net::dial(address_, credentials_of("guest")).value()), bytes);
    send_all(
        wrong.emplace_back(net::Connection{net::connect_to(cluster_.file("berth.sock")).value()}),
        bytes);
  }
  auto idle = net::dial(address_, credentials_of("guest")).value();
  send_all(idle, net::encode_frame(request_for_nodes()));
  expect_service();
  for (const auto& connection : wrong)
    eventually("it is hung up on", [&] { return is_hung_up(connection.socket); });
  EXPECT_FALSE(is_hung_up(idle.socket));
  expect_service();
}

TEST_F(Hosts, TooManyConnectionsShutOutNobodyElse) {
  leave_few_descriptors();
  std::vector<client::Client> clients;
  for (int i = 0; i < 64; ++i) ASSERT_TRUE(clients.emplace_back(client_of("guest")).list_nodes());
  expect_refusal(as("guest", {"jobs"}), 1, "guest has 64 connections open, which is the limit");

  std::vector<Fd> silent;
  silent.reserve(600);
  for (int i = 0; i < 600; ++i) silent.push_back(connect_without_tls());
  expect_service();
  EXPECT_TRUE(is_hung_up(silent.front()));
  clients.pop_back();
  eventually("there is room again", [&] { return as("guest", {"jobs"}).exit_code == 0; });
}

TEST_F(Hosts, AReaderThatStallsIsDroppedAdminOrNot) {
  Words large{"--queue-anyway", "--gpu", "9", "--", "true"};
  large.insert(large.end(), 15, std::string(100'000, 'x'));
  pb::Envelope request = request_for_nodes();
  request.mutable_show_job()->set_job(std::stoull(cluster_.submit(large)));
  const auto stalled = net::dial(address_, credentials_of("operator")).value();
  for (int i = 0; i < 60; ++i) send_all(stalled, net::encode_frame(request));
  await_log("scheduler", "operator: it does not read its answers");
  expect_service();
}

TEST_F(Hosts, UnfinishedRequestsOfOneUserAreBounded) {
  const std::string most_of_a_frame = "\x01\0\0\0"s + std::string(net::kMaxFrameBytes - 1, 'x');
  std::vector<net::Connection> open;
  for (int i = 0; i < 18; ++i)
    send_all(open.emplace_back(net::dial(address_, credentials_of("guest")).value()),
             most_of_a_frame);
  await_log("scheduler", "guest: its user has too much in unfinished requests");
  expect_service();
}

TEST(Admin, DrainsLastThroughARestartAndEndNoJob) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "2"});
  cluster.must({"drain", "node-1", "--device", "gpu0", "--reason", "fan \x1b[2Jnoise"});
  const std::string running = cluster.submit_held({"--gpu", "1"});
  EXPECT_EQ(cluster.await(running, "running")["devices"][0]["id"], "gpu1");
  const std::string waiting = cluster.submit({"--gpu", "1", "--", "true"});
  EXPECT_THAT(cluster.must({"why", waiting}), HasSubstr("fan \\x1b[2Jnoise"));

  Background draining(cluster.cli() + Words{"drain", "node-1", "--reason", "upgrade", "--wait"});
  eventually("it waits", [&] { return contains(draining.out(), "1 container still runs"); });
  cluster.kill("scheduler");
  cluster.up();
  EXPECT_EQ(cluster.json({"nodes"})[0]["state"], "draining");
  cluster.release(running, 0);
  EXPECT_EQ(draining.wait(), 0) << draining.err();
  EXPECT_THAT(cluster.must({"why", waiting}), ::testing::EndsWith(": upgrade\n"));

  EXPECT_THAT(cluster.must({"resume", "node-1"}), HasSubstr("gpu0 is still drained"));
  EXPECT_EQ(cluster.await(waiting, "succeeded")["devices"][0]["id"], "gpu1");
  cluster.must({"resume", "node-1", "--device", "gpu0"});
  cluster.must({"run", "--gpu", "2", "--", "true"});
  expect_refusal(cluster.berth({"drain", "node-9"}), 1, "there is no node node-9");
  expect_refusal(cluster.berth({"drain", "node-1", "--device", "gpu9"}), 1, "has no device gpu9");
  expect_refusal(cluster.berth({"drain", "node-1", "--device", ""}), 2, "it is empty");
}

TEST(Admin, ARemovedNodeThatReturnsHasItsLostContainersStopped) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  const std::string job = cluster.submit_held({"--gpu", "1"});
  const Json task = cluster.await(job, "running");
  expect_refusal(cluster.berth({"remove-node", "node-1", "--force"}), 1, "is online");
  cluster.kill("node-1");
  eventually("it is offline", [&] { return cluster.json({"nodes"})[0]["state"] == "offline"; });
  expect_refusal(cluster.berth({"remove-node", "node-1"}), 1, "--force declares them lost");
  cluster.must({"remove-node", "node-1", "--force"});
  EXPECT_EQ(cluster.await(job, "lost")["reason"], "node-1 was removed");
  expect_refusal(cluster.berth({"remove-node", "node-1"}), 1, "there is no node node-1");
  cluster.kill("scheduler");
  cluster.up();
  eventually("it is stopped", [&] { return !is_alive(task["pid"]); });
}

TEST(Admin, PendingJobsAreLimitedForEachUser) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  cluster.configure("scheduler", "max_pending_jobs", "2");
  const std::string first = cluster.submit_held({"--gpu", "1"});
  cluster.submit({"--gpu", "1", "--array", "1-1000", "--", "sleep", "600"});
  cluster.kill("scheduler");
  cluster.up();
  expect_refusal(cluster.berth({"submit", "--", "true"}), 1,
                 "has 2 unfinished jobs, which is the scheduler's max_pending_jobs");
  if (::geteuid() == 0) {
    EXPECT_EQ(run(cluster.cli(kNobody) + Words{"submit", "--", "true"}).exit_code, 0);
  }
  cluster.release(first, 0);
  cluster.await(first, "succeeded");
  cluster.submit({"--", "true"});
}

}  // namespace
}  // namespace berth::test
