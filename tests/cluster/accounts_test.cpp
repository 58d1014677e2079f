// Rights end with the account that had them, and nobody else gets the scheduler's HTTP port.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>

#include "client/client.hpp"
#include "tests/cluster/directory.hpp"

namespace berth::test {
namespace {

/// The status, a space, and the body.
std::string ask_with(const Json& token, const std::string& path, const Words& more = {}) {
  const Ran ran = run(Words{"curl", "-sS", "--noproxy", "*", "-w", "%{stderr}%{http_code}", "-H",
                            "Authorization: Bearer " + token["token"].get<std::string>(), "-H",
                            "Content-Type: application/json",
                            token["address"].get<std::string>() + "/api/v1" + path} +
                      more);
  return ran.err + ' ' + ran.out;
}

/// The host's accounts are replaced in a mount namespace of this process's own.
class Accounts : public ::testing::Test {
 protected:
  static constexpr uid_t kUid = 61'240;
  static constexpr auto kFiles = {"passwd", "shadow", "group"};

  void SetUp() override {
    BERTH_NEEDS_ROOT();
    if (::unshare(CLONE_NEWNS) != 0) GTEST_SKIP() << "needs a mount namespace";
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    give_uid_to("first");
    set_members("");
    for (const std::string name : kFiles) {
      ASSERT_EQ(
          ::mount(cluster_.file(name).c_str(), ("/etc/" + name).c_str(), nullptr, MS_BIND, nullptr),
          0);
    }
    cluster_.up({"--cpus", "4"});
  }

  void TearDown() override {
    if (IsSkipped()) return;
    for (const std::string name : kFiles) ::umount2(("/etc/" + name).c_str(), MNT_DETACH);
  }

  /// With no name, the uid has no account. The expiry is in days since 1970.
  void give_uid_to(const std::string& name, const std::string& expiry = "") const {
    write(cluster_.file("passwd"),
          "root:x:0:0::/root:/bin/sh\n" +
              (name.empty() ? "" : fmt::format("{0}:x:{1}:{1}::/:/bin/sh\n", name, kUid)));
    write(cluster_.file("shadow"), fmt::format("{}:!:1:0:99999:7::{}:\n", name, expiry));
  }

  void set_members(const std::string& members) const {
    write(cluster_.file("group"), "root:x:0:\nlab:x:61241:" + members + '\n');
  }

  [[nodiscard]] Ran as_user(const Words& arguments) const {
    return run(cluster_.cli(kUid) + arguments);
  }

  /// A look-up is remembered for an instant.
  void await_refusal(const std::string& cause) const {
    eventually(cause, [&] { return contains(as_user({"jobs"}).err, cause); });
  }

  Cluster cluster_;
};

TEST_F(Accounts, AWaitingJobDoesNotOutliveItsAccount) {
  for (const char* job : {"1\n", "2\n", "3\n", "4\n"})
    ASSERT_EQ(as_user({"submit", "--hold", "--", "id", "-un"}).out, job);
  const auto release = [&](const std::string& job) {
    cluster_.must({"release", job});
    const Ran waited = cluster_.berth({"wait", job});
    return waited.err + cluster_.berth({"logs", job}).out;
  };
  const auto expect_no_start = [&](const std::string& job, const std::string& cause) {
    EXPECT_THAT(release(job), HasSubstr(cause));
    EXPECT_EQ(cluster_.show(job)["state"], "failed");
    cluster_.must({"run", "--", "true"});  // The node forgets whom it looked up last.
  };
  give_uid_to("second");
  expect_no_start("1", "uid 61240 now belongs to second, and no longer to first");
  give_uid_to("");
  expect_no_start("2", "the account first no longer exists");
  give_uid_to("first", "1");
  expect_no_start("3", "the account first has expired");
  give_uid_to("first", "99999");
  EXPECT_EQ(release("4"), "first\n");
}

TEST_F(Accounts, ATokenDoesNotOutliveItsAccount) {
  const Json token = Json::parse(as_user({"token", "--json"}).out);
  const auto await_answer = [&](const std::string& status, const std::string& words) {
    eventually(words, [&] {
      const std::string answer = ask_with(token, "/status");
      return answer.starts_with(status) && contains(answer, words);
    });
  };
  await_answer("200", "first");
  give_uid_to("first", "1");
  await_answer("401", "the account first has expired");
  give_uid_to("");
  await_answer("401", "the account first no longer exists");
  give_uid_to("second");
  await_answer("401", "now belongs to second");
  EXPECT_EQ(as_user({"token", "list", "--json"}).out, "[]\n");
}

TEST_F(Accounts, AUidWithoutAValidAccountIsRefusedUnlessItRunsTheCluster) {
  give_uid_to("first", "1");
  await_refusal("the account first has expired");
  give_uid_to("");
  await_refusal("uid 61240 has no account");

  const Cluster own(kUid);
  own.up({"--cpus", "1"});
  EXPECT_EQ(own.must({"run", "--", "id", "-u"}), "61240\n");
}

TEST_F(Accounts, MembershipIsLookedUpAtEachSubmission) {
  cluster_.configure("scheduler", "queues", "{lab: {groups: [lab]}}");
  const Json token = Json::parse(as_user({"token", "--json"}).out);
  const auto post = [&] { return ask_with(token, "/jobs", {"-d", R"({"command": ["true"]})"}); };
  // One connection throughout, as a program that uses the library has.
  ASSERT_EQ(::seteuid(kUid), 0);
  client::Client connected(cluster_.file("berth.sock"));
  const bool has_connected = connected.stats().has_value();
  ASSERT_EQ(::seteuid(0), 0);
  ASSERT_TRUE(has_connected);
  const auto submit = [&] {
    pb::Envelope request;
    pb::JobSpec& spec = *request.mutable_submit()->mutable_spec();
    spec.set_working_dir("/");
    spec.add_groups()->add_command("true");
    const auto answer = connected.call(request, std::nullopt);
    return answer ? "accepted" : answer.error().message;
  };
  EXPECT_THAT(submit(), HasSubstr("no queue is open to first"));
  EXPECT_THAT(post(), HasSubstr("no queue is open to first"));

  set_members("first");
  eventually("the open connection gets in", [&] { return submit() == "accepted"; });
  EXPECT_EQ(as_user({"run", "--", "true"}).exit_code, 0);
  EXPECT_THAT(post(), ::testing::StartsWith("201"));

  set_members("");
  eventually("it is shut out again", [&] { return contains(submit(), "no queue is open"); });
  expect_refusal(as_user({"submit", "--", "true"}), 1, "no queue is open to first");
  give_uid_to("second");
  eventually("it is refused", [&] { return contains(submit(), "now belongs to second"); });
}

TEST_F(WithDirectory, AGroupThatListsNoMembersOpensAQueueAlsoDuringAnOutage) {
  cluster_.configure("scheduler", "queues", "{lab: {groups: [visitors]}}");
  EXPECT_EQ(as_visitor({"run", "--", "id", "-un"}).out, "visitor\n");
  expect_refusal(run(cluster_.cli(kNobody) + Words{"submit", "--", "true"}), 1, "no queue is open");
  begin_outage();
  EXPECT_EQ(as_visitor({"submit", "--", "true"}).out, "2\n");
  expect_refusal(run(cluster_.cli(kVisitor + 5) + Words{"jobs"}), 1, "does not answer");
}

class Port : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--cpus", "1"}); }

  /// None if the port is not free.
  [[nodiscard]] Fd squat() const {
    Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    for (const int option : {SO_REUSEADDR, SO_REUSEPORT})
      ::setsockopt(socket.get(), SOL_SOCKET, option, &on, sizeof on);
    const auto port = static_cast<std::uint16_t>(std::stoi(port_file()));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        ::listen(socket.get(), 1) != 0)
      return {};
    return socket;
  }

  [[nodiscard]] std::string port_file() const { return read(cluster_.file("scheduler/http-port")); }

  Cluster cluster_;
};

TEST_F(Port, NobodyGetsItWhileTheSchedulerIsDownAndATokenIsValid) {
  const Json token = cluster_.json({"token"});
  for (int round = 0; round < 2; ++round) {
    cluster_.kill("scheduler");
    EXPECT_FALSE(squat());
    EXPECT_THAT(ask_with(token, "/status"), ::testing::StartsWith("curl: (5"));
    cluster_.up();
    EXPECT_THAT(ask_with(token, "/status"), ::testing::StartsWith("200"));
  }
  EXPECT_THAT(cluster_.berth({"down", "--dir", "."}).err, HasSubstr("keeps the web page's port"));
  EXPECT_FALSE(squat());
  cluster_.up();
  EXPECT_THAT(ask_with(token, "/status"), ::testing::StartsWith("200"));

  cluster_.must({"token", "revoke", token["id"]});
  cluster_.must({"down", "--dir", "."});
  EXPECT_TRUE(squat());
}

TEST_F(Port, ItsKeeperEndsWithTheStateFolder) {
  cluster_.kill("scheduler");
  std::filesystem::rename(cluster_.file("scheduler"), cluster_.file("aside"));
  std::filesystem::create_directory(cluster_.file("scheduler"));
  std::filesystem::copy(cluster_.file("aside/http-port"), cluster_.file("scheduler"));
  eventually("the port is free", [&] { return static_cast<bool>(squat()); });
  std::filesystem::remove_all(cluster_.file("scheduler"));
  std::filesystem::rename(cluster_.file("aside"), cluster_.file("scheduler"));
}

TEST_F(Port, AMoveIsAnnounced) {
  const std::string former = port_file();
  cluster_.must({"down", "--dir", "."});
  const Fd squatter = squat();
  ASSERT_TRUE(squatter);
  const std::string warning = "another program has port " + former;
  EXPECT_THAT(cluster_.berth({"up", "--dir", "."}).err, HasSubstr(warning));
  EXPECT_THAT(cluster_.log_of("scheduler"), HasSubstr(warning));
  EXPECT_THAT(cluster_.berth({"doctor", "--dir", "."}).out, HasSubstr(warning));
}

}  // namespace
}  // namespace berth::test
