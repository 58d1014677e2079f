// The daemons as a service manager and an operator meet them: checks, logs, signals and clean-up.

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>

#include "tests/checkout.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::UnorderedElementsAre;

/// Stands in for systemd's end of NOTIFY_SOCKET.
class NotifySocket {
 public:
  explicit NotifySocket(std::string path) : path_(std::move(path)) {
    sockaddr_un address{AF_UNIX, {}};
    path_.copy(&address.sun_path[0], sizeof address.sun_path - 1);
    EXPECT_EQ(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  }

  [[nodiscard]] Words environment() const { return {"env", "NOTIFY_SOCKET=" + path_}; }

  [[nodiscard]] std::string next() const {
    std::string message(1024, '\0');
    ssize_t size = -1;
    eventually("the daemon notifies", [&] {
      size = ::recv(socket_.get(), message.data(), message.size(), MSG_DONTWAIT);
      return size > 0;
    });
    return message.substr(0, static_cast<std::size_t>(size));
  }

  [[nodiscard]] std::string next_news() const {
    std::string message;
    eventually("the daemon has news", [&] { return (message = next()) != "WATCHDOG=1"; });
    return message;
  }

 private:
  std::string path_;
  Fd socket_{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

class Daemons : public ::testing::Test {
 protected:
  [[nodiscard]] Words daemon(const std::string& name, const std::string& yaml) const {
    write(cluster_.file("own-" + name + ".yaml"), yaml);
    return {program("berth-" + name), "--config", cluster_.file("own-" + name + ".yaml")};
  }

  [[nodiscard]] Ran check(const std::string& name, const std::string& yaml) const {
    return run(daemon(name, yaml) + Words{"--check-config"});
  }

  void leave_output(const std::string& container, std::size_t bytes, std::chrono::hours age) const {
    const std::string folder = cluster_.file("node-1/finished/" + container);
    fs::create_directory(folder);
    write(folder + "/stdout", std::string(bytes, 'x'));
    fs::last_write_time(folder, fs::file_time_type::clock::now() - age);
  }

  [[nodiscard]] Words outputs() const {
    return native::list_folder(cluster_.file("node-1/finished"));
  }

  Cluster cluster_;
};

constexpr const char* kLoneScheduler = "state_dir: own\nsocket: own.sock\nhttp: false\n";
constexpr const char* kLoneNode =
    "name: lone\nstate_dir: lone\nscheduler: own.sock\nisolation: off\nplugins: []\n";

TEST_F(Daemons, CheckConfigPassesTheExamplesAndTouchesNothing) {
  for (const std::string name : {"scheduler", "node"}) {
    const Ran example = check(name, read(in_checkout("config/examples/" + name + ".yaml")));
    EXPECT_EQ(example.exit_code, 0) << example.err;
    EXPECT_THAT(check(name, "state_dir: new\n").out,
                HasSubstr("state_dir: " + cluster_.file("new")));
  }
  EXPECT_FALSE(exists(cluster_.file("new")));
}

TEST_F(Daemons, CheckConfigRefusesWhatAStartWould) {
  expect_refusal(check("node", "cpus: 2\nkeep_output_for: 1d\n"), 2, "keep_outputs_for");
  expect_refusal(check("scheduler", "log_format: xml\n"), 2, "text, json");
  cluster_.must({"cert", "init", "--dir", "ca"});
  cluster_.must({"cert", "user", "ann", "--dir", "ca"});
  expect_refusal(check("node", "scheduler: localhost:1\ncertificate: ann.pem\n"), 2, "of user ann");
  const std::string listening = "listen: localhost:1\ncertificate: ca/scheduler.pem\n";
  EXPECT_EQ(check("scheduler", listening).exit_code, 0);
  fs::remove(cluster_.file("ca/revoked"));
  expect_refusal(check("scheduler", listening), 2, "revoked");
}

TEST_F(Daemons, ReportReadinessAndFeedTheWatchdog) {
  const NotifySocket of_node(cluster_.file("node.notify"));
  const NotifySocket of_scheduler(cluster_.file("scheduler.notify"));
  const Background node(of_node.environment() + daemon("node", kLoneNode));
  EXPECT_EQ(of_node.next(), "READY=1") << "with no scheduler yet";
  EXPECT_EQ(of_node.next(), "WATCHDOG=1");

  const Words scheduler = of_scheduler.environment() + daemon("scheduler", kLoneScheduler);
  const Background first(scheduler);
  EXPECT_EQ(of_scheduler.next(), "READY=1");
  EXPECT_EQ(run({"env", "BERTH_ADDRESS=" + cluster_.file("own.sock"), program("berth"), "jobs"})
                .exit_code,
            0);
  EXPECT_EQ(of_scheduler.next(), "WATCHDOG=1");
  EXPECT_EQ(run(scheduler).exit_code, 1);
  EXPECT_THAT(of_scheduler.next_news(), HasSubstr("STATUS=the state folder"));

  ::kill(node.pid(), SIGHUP);
  EXPECT_EQ(of_node.next_news(), "RELOADING=1");
  EXPECT_EQ(of_node.next_news(), "READY=1");
}

TEST_F(Daemons, AHangupReloadsTheNodeUnlessItsFileIsFaulty) {
  cluster_.up({"--demo-gpus", "1"});
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  cluster_.await(job, "running");
  const std::string yaml = read(cluster_.file("node-1.yaml"));
  const auto reload = [&](const std::string& edited) {
    write(cluster_.file("node-1.yaml"), edited);
    ::kill(cluster_.pid_of("node-1"), SIGHUP);
  };
  const auto await_log = [&](const char* words) {
    eventually(words, [&] { return contains(cluster_.log_of("node-1"), words); });
  };
  reload(yaml + "no_such_key: 1\n");
  await_log("the former configuration stays in force");
  reload("name: node-1\nstate_dir: elsewhere\n");
  await_log("a reload cannot change name or state_dir");
  reload(yaml + "attributes: {rack: r7}\n");
  eventually("the attribute shows", [&] { return contains(cluster_.must({"nodes"}), "r7"); });
  EXPECT_TRUE(is_alive(cluster_.pid_of("node-1")));
  cluster_.release(job, 42);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 42);
}

TEST_F(Daemons, JsonLogsStayJsonWhateverIsInThem) {
  const Words command = daemon("scheduler", std::string(kLoneScheduler) + "log_format: json\n");
  const Background scheduler(command);
  eventually("it listens", [&] { return exists(cluster_.file("own.sock")); });
  const std::string folder = cluster_.file("a\"b\\c\n\x1b\xff");
  run({"env", "BERTH_ADDRESS=" + cluster_.file("own.sock"), program("berth"), "backup", folder});
  const Words lines = lines_of(scheduler.err() + run(command).err);
  Words messages;
  for (const auto& line : lines) {
    const Json entry = Json::parse(line);
    EXPECT_THAT(entry.value("time", ""), ::testing::MatchesRegex("20..-..-..T..:..:..\\....Z"));
    EXPECT_EQ(entry["daemon"], "scheduler");
    messages.push_back(entry.value("level", "") + ' ' + entry.value("message", ""));
  }
  EXPECT_THAT(messages, ::testing::Contains("info wrote the backup " +
                                            cluster_.file("a\"b\\c\\n\\x1b\\xff")));
  EXPECT_THAT(messages.back(), ::testing::StartsWith("critical the state folder"));
}

TEST_F(Daemons, TheLogsOfBerthUpStaySmall) {
  cluster_.up({"--demo-gpus", "1"});
  for (const std::string name : {"scheduler", "node-1"})
    write(cluster_.file(name + ".log"), std::string(std::size_t{5} << 20, '.') + "last\n");
  for (const std::string name : {"scheduler", "node-1"}) {
    eventually("the log is cut",
               [&] { return fs::file_size(cluster_.file(name + ".log")) < 4096; });
    EXPECT_TRUE(contains(read(cluster_.file(name + ".log.1")), ".last\n"));
  }
  cluster_.must({"reload"});
  EXPECT_THAT(cluster_.log_of("scheduler"), ::testing::StartsWith("20"));
}

TEST_F(Daemons, OldOutputGoesByAgeAndBySize) {
  cluster_.up({"--demo-gpus", "1"});
  leave_output("ancient", 1, 31 * 24h);
  leave_output("older", 600, 2h);
  leave_output("newer", 300, 1h);
  cluster_.configure("node-1", "keep_outputs_size", "1K");
  eventually("what is past 30 days goes", [&] { return outputs().size() == 2; });
  EXPECT_THAT(outputs(), UnorderedElementsAre("older", "newer"));

  cluster_.must({"run", "--", "head", "-c", "200", "/dev/zero"});
  eventually("the oldest makes room",
             [&] { return !exists(cluster_.file("node-1/finished/older")); });
  EXPECT_EQ(outputs().size(), 2);
  cluster_.must({"run", "--", "head", "-c", "5000", "/dev/zero"});
  eventually("only the newest is left", [&] { return outputs().size() == 1; });
  EXPECT_EQ(cluster_.must({"logs", "2"}).size(), 5000);

  cluster_.configure("node-1", "keep_outputs_for", "1s");
  eventually("an idle node removes it too", [&] { return outputs().empty(); });
}

TEST_F(Daemons, UpAndDownKeepOutOfTheServicesFolder) {
  fs::create_symlink("own.sock", cluster_.file("berth.sock"));
  for (const char* command : {"up", "down"})
    expect_refusal(cluster_.berth({command, "--dir", cluster_.file("")}), 1, "system services");
}

}  // namespace
}  // namespace berth::test
