// Standard input, terminals, `berth exec` and --output, under real daemons.

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::ElementsAre;

/// A command on a terminal of its own, at whose keyboard the test sits.
class OnTerminal {
 public:
  explicit OnTerminal(const Words& command)
      : ours_(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)) {
    ::unlockpt(ours_.get());
    theirs_ = Fd(::ioctl(ours_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    resize(30, 100);
    program_.emplace(Words{"sh", "-c", R"(exec "$@" <>"$0" >&0 2>&0)", ::ptsname(ours_.get())} +
                     command);
  }

  void resize(unsigned short rows, unsigned short columns) const {
    const winsize size{rows, columns};
    ::ioctl(ours_.get(), TIOCSWINSZ, &size);
  }

  void type(const std::string& keys) const { native::write_all(ours_.get(), keys); }

  /// Forgets all up to the text.
  void expect(const std::string& text) {
    eventually("the terminal shows " + text, [&] { return shows(text); });
  }

  bool shows(const std::string& text) {
    for (char c = 0; ::read(ours_.get(), &c, 1) == 1;) screen_ += c;
    const auto at = screen_.find(text);
    if (at != std::string::npos) screen_.erase(0, at + text.size());
    return at != std::string::npos;
  }

  [[nodiscard]] bool is_raw() const {
    termios modes{};
    ::tcgetattr(theirs_.get(), &modes);
    return (modes.c_lflag & ICANON) == 0;
  }

  int wait() { return program_ ? program_->wait() : -1; }

 private:
  Fd ours_;
  Fd theirs_;
  std::optional<Background> program_;
  std::string screen_;
};

class Interactive : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "4"}); }

  /// The script has the CLI as "$@".
  [[nodiscard]] Words script(const std::string& text, std::optional<uid_t> user = {}) const {
    return Words{"sh", "-c", "cd \"$0\"; " + text, cluster_.file("")} + cluster_.cli(user);
  }

  void restart_both() const {
    cluster_.kill("scheduler");
    cluster_.kill("node-1");
    cluster_.up();
  }

  void expect_a_shell(const Words& command) {
    OnTerminal shell(cluster_.cli() + command + Words{"--", "env", "PS1=ready>", "sh", "-i"});
    shell.expect("ready>");
    eventually("keys are passed on", [&] { return shell.is_raw(); });
    shell.type("stty size; test -t 2 && echo $((6 * 7))\r");
    shell.expect("30 100\r\n42\r\n");
    shell.type("sh -c 'echo $((6 * 8)); exec sleep 1000'\r");
    shell.expect("48");
    shell.type("\003");
    shell.expect("ready>");

    restart_both();
    shell.type("until test \"$(stty size)\" = '41 132'; do sleep 0.01; done; echo $((6 * 9))\r");
    shell.resize(41, 132);
    shell.expect("54");
    shell.type("exit 5\r");
    EXPECT_EQ(shell.wait(), 5);
    EXPECT_FALSE(shell.is_raw());
  }

  Cluster cluster_;
};

TEST_F(Interactive, InputArrivesWholeThroughRestartsOfBothDaemons) {
  std::string bytes;
  for (std::uint32_t i = 0; i < 3'000'000; ++i)
    bytes += static_cast<char>((i * 2654435761U) >> 24U);
  write(cluster_.file("sent"), bytes);
  Background client(
      script(R"(exec "$@" run -- sh -c 'dd bs=1000 count=300 iflag=fullblock status=none
      touch begun; until [ -e go ]; do sleep 0.01; done; cat /dev/stdin' <sent)"));
  eventually("it has read a part", [&] { return exists(cluster_.file("begun")); });
  restart_both();
  write(cluster_.file("go"), "");
  EXPECT_EQ(client.wait(), 0) << client.err();
  EXPECT_TRUE(client.out() == bytes);
}

TEST_F(Interactive, InputEndsAlsoWhereNobodyReadsOrGivesIt) {
  EXPECT_EQ(run(script(R"(yes | "$@" run -- head -n 2)")).out, "y\ny\n");
  EXPECT_EQ(run(script(R"(: | "$@" run -- wc -c)")).out, "0\n");
  EXPECT_EQ(run(script(R"(echo kept | { "$@" run -n -- wc -c; cat; })")).out, "0\nkept\n");
  EXPECT_EQ(run(script(R"("$@" run -- wc -c <&-)")).out, "0\n");
  const Ran retried =
      run(script(R"(echo once | "$@" run --retries 1 -- sh -c 'cat; exit $BERTH_ATTEMPT')"));
  EXPECT_EQ(retried.out, "once\nonce\n");
  EXPECT_EQ(retried.exit_code, 2);
}

TEST_F(Interactive, RunGivesAShellWithKeysAndResizing) {
  expect_a_shell({"run", "--gpu", "1", "--pty"});
}

TEST_F(Interactive, ExecGivesOneToo) {
  const std::string job = cluster_.submit_held({});
  cluster_.await(job, "running");
  expect_a_shell({"exec", "--pty", job});
  EXPECT_EQ(cluster_.show(job)["state"], "running");
}

TEST_F(Interactive, ExecHasTheTasksDevicesUserAndEnvironmentAndIsForTheOwnerAlone) {
  BERTH_NEEDS_ROOT();
  const std::string job =
      lines_of(run(cluster_.cli(kNobody) + Words{"submit", "--gpu", "1", "--array", "3-4", "-e",
                                                 "OWN=a", "--", "sleep", "1000"})
                   .out)
          .at(0);
  eventually("both run", [&] { return cluster_.show(job)["task_counts"]["running"] == 2; });
  const auto exec = [&](const Words& arguments) {
    return run(cluster_.cli(kNobody) + Words{"exec", job} + arguments);
  };
  const Ran ran = exec({"--task", "4", "-e", "MORE=b", "--", "sh", "-c",
                        R"(echo $(id -u) $BERTH_TASK_INDEX $OWN $MORE
      for f in devices/*; do LC_ALL=C cat $f 2>&1 | grep -q 'No such device' && echo ${f##*/}; done
      echo complaint >/dev/stderr; exit 9)"});
  EXPECT_THAT(lines_of(ran.out),
              ElementsAre("65534 4 a b", cluster_.show(job)["tasks"][1]["devices"][0]["id"]));
  EXPECT_EQ(ran.err, "complaint\n");
  EXPECT_EQ(ran.exit_code, 9);
  EXPECT_EQ(cluster_.must({"logs", job}), "");
  EXPECT_THAT(native::list_folder(cluster_.file("node-1/containers/" + job + ".0.4.1/exec")),
              ::testing::IsEmpty());

  expect_refusal(exec({"--", "true"}), 125, "choose one with --task");
  expect_refusal(exec({"--task", "3", "--", "./no-such-program"}), 127,
                 "cannot run the command ./no-such-program");
  expect_refusal(cluster_.berth({"exec", job, "--task", "3", "--", "true"}), 125, "only its owner");
  cluster_.must({"cancel", job});
  cluster_.await(job, "cancelled");
  expect_refusal(exec({"--task", "3", "--", "true"}), 125, "cancelled");
}

TEST_F(Interactive, ASessionTakesInputAndEndsWithItsClientOrItsTask) {
  const std::string job = cluster_.submit_held({});
  cluster_.await(job, "running");
  EXPECT_EQ(run(script(fmt::format(R"(seq 100000 | "$@" exec {} wc -l)", job))).out, "100000\n");

  const Words lasting =
      cluster_.cli() + Words{"exec", job, "--", "sh", "-c", "echo $$; exec sleep 1000"};
  const auto pid_of = [](const Background& client) {
    eventually("it has started", [&] { return client.out().ends_with('\n'); });
    return std::stoi(client.out());
  };
  for (const int signal : {SIGINT, SIGTERM}) {
    Background client(lasting);
    const pid_t pid = pid_of(client);
    ::kill(client.pid(), signal);
    EXPECT_EQ(client.wait(), 128 + signal);
    eventually("it has ended", [&] { return !is_alive(pid); });
  }
  Background client(lasting);
  const pid_t pid = pid_of(client);
  cluster_.release(job, 0);
  cluster_.await(job, "succeeded");
  EXPECT_FALSE(is_alive(pid));
  EXPECT_THAT(client.wait(), ::testing::AnyOf(125, 128 + SIGKILL));
}

TEST_F(Interactive, OutputGoesToTheUsersFilesWithTheUsersRights) {
  const Words speak{"--", "sh", "-c",
                    "echo out $BERTH_ATTEMPT; echo err >&2; test $BERTH_ATTEMPT = 2"};
  write(cluster_.file("both"), "stale\n");
  const std::string job =
      cluster_.submit(Words{"--wait", "--retries", "1", "--output", "both"} + speak);
  EXPECT_EQ(read(cluster_.file("both")), "out 1\nerr\nout 2\nerr\n");
  EXPECT_THAT(cluster_.berth({"logs", job}).err, HasSubstr("writes to " + cluster_.file("both")));

  const std::string array = cluster_.submit(Words{"--wait", "--retries", "1", "--array", "7-8",
                                                  "--output", "%j-%a%%.log", "--error", "errors"} +
                                            speak);
  EXPECT_EQ(read(cluster_.file(array + "-8%.log")), "out 1\nout 2\n");
  EXPECT_EQ(read(cluster_.file("errors")), "err\nerr\nerr\nerr\n");
  expect_refusal(cluster_.berth({"run", "--output", "no/folder", "--", "true"}), 125,
                 "cannot write the output to");

  BERTH_NEEDS_ROOT();
  std::filesystem::create_directory(cluster_.file("open"));
  ::chmod(cluster_.file("open").c_str(), 0777);
  std::filesystem::create_symlink(cluster_.file("both"), cluster_.file("open/link"));
  expect_refusal(run(cluster_.cli(kNobody) + Words{"run", "--output", "open/link", "--", "true"}),
                 125, "Permission denied");
  EXPECT_EQ(read(cluster_.file("both")), "out 1\nerr\nout 2\nerr\n");
  EXPECT_EQ(
      run(cluster_.cli(kNobody) + Words{"run", "--output", "open/own", "--", "true"}).exit_code, 0);
  EXPECT_EQ(run({"stat", "-c", "%u", cluster_.file("open/own")}).out, "65534\n");
}

}  // namespace
}  // namespace berth::test
