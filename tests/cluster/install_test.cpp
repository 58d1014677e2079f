// `cmake --install` to a prefix of its own, and what a user then has.

#include <fmt/format.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;

class Installed : public ::testing::Test {
 protected:
  void SetUp() override {
    // The prefix is the cluster's folder, whose programs are then the installed ones.
    fs::remove_all(cluster_.file("bin"));
    install();
  }

  void install() const {
    const Ran ran = run({"cmake", "--install", program(".."), "--component", "runtime", "--prefix",
                         cluster_.file("")});
    ASSERT_EQ(ran.exit_code, 0) << ran.out << ran.err;
  }

  /// Runs a script with the installed programs on PATH, and the cluster chosen.
  [[nodiscard]] Ran shell(const std::string& script, const std::string& argument = "") const {
    return run({"env", "-C", cluster_.file(""), "BERTH_ADDRESS=" + cluster_.file("berth.sock"),
                "PATH=" + cluster_.file("bin") + ":/usr/bin:/bin", "bash", "-o", "pipefail", "-c",
                script, "bash", argument});
  }

  [[nodiscard]] std::string manual(const std::string& name) const {
    const Ran ran =
        shell(R"(zcat share/man/man?/"$1".?.gz | groff -man -ww -Tascii -P-cbou -rLL=200n)", name);
    EXPECT_EQ(ran.exit_code, 0) << name;
    EXPECT_EQ(ran.err, "") << name;
    return ran.out;
  }

  void expect_flags_in(const std::string& page, const std::string& command) const {
    const Words flags = lines_of(shell(command + " --help | grep -oP '^  (-.,)?\\K--[\\w-]+'").out);
    EXPECT_THAT(flags, Not(IsEmpty())) << command;
    for (const auto& flag : flags) EXPECT_TRUE(contains(page, flag)) << command << ' ' << flag;
  }

  /// What bash offers at the end of this line.
  [[nodiscard]] Words complete(const std::string& line) const {
    return lines_of(shell(R"(source share/bash-completion/completions/berth
                             COMP_LINE=$1 COMP_POINT=${#1}; _berth berth "${1##*[ =]}"
                             printf '%s\n' "${COMPREPLY[@]}")",
                          line)
                        .out);
  }

  Cluster cluster_;
};

TEST_F(Installed, RunsAJobOnItsOwnDevice) {
  cluster_.up({"--demo-gpus", "2"});
  EXPECT_EQ(cluster_.must({"run", "--gpu", "1", "--", "printenv", "CUDA_VISIBLE_DEVICES"}),
            "gpu0\n");
  EXPECT_EQ(fs::read_symlink(fmt::format("/proc/{}/exe", cluster_.pid_of("node-1"))),
            cluster_.file("bin/berth-node"));
}

TEST_F(Installed, UnitsNameTheInstalledFilesAndAnEditedFileIsKept) {
  for (const std::string name : {"scheduler", "node"}) {
    const Ran checked = shell(
        R"($(sed -n 's/^ExecStart=//p' "lib/systemd/system/berth-$1.service") --check-config)",
        name);
    EXPECT_THAT(checked.out, HasSubstr(cluster_.file("etc/berth/" + name + ".yaml is valid")))
        << checked.err;
    EXPECT_THAT(checked.out, HasSubstr("/run/berth/berth.sock\n"));
  }
  EXPECT_THAT(read(cluster_.file("etc/berth/node.yaml")),
              HasSubstr("\ncgroup_parent: /system.slice/berth-jobs.service"));
  write(cluster_.file("etc/berth/node.yaml"), "cpus: 3\n");
  install();
  EXPECT_EQ(read(cluster_.file("etc/berth/node.yaml")), "cpus: 3\n");
}

TEST_F(Installed, EveryProgramCommandAndFlagIsInTheManual) {
  std::map<std::string, std::string> pages;
  for (const auto& name : native::list_folder(cluster_.file("bin"))) pages[name] = manual(name);
  for (const auto& command : complete("berth ")) {
    EXPECT_THAT(pages["berth"], HasSubstr("\n   berth " + command));
    expect_flags_in(pages["berth"], "berth " + command);
  }
  for (const std::string command :
       {"berth cert node", "berth-scheduler", "berth-node", "berth-node discover",
        "recover-inspect", "recover-inspect repair", "berth-sim faults", "berth-sim pack"}) {
    expect_flags_in(pages[command.substr(0, command.find(' '))], command);
  }
  EXPECT_THAT(manual("berth-node.yaml"), HasSubstr("keep_outputs_for: 30d"));
  EXPECT_THAT(manual("berth-scheduler.yaml"), HasSubstr("lost_after: 10m"));
}

TEST_F(Installed, BashCompletesCommandsFlagsJobsAndNodes) {
  EXPECT_THAT(complete("berth su"), ElementsAre("submit"));
  EXPECT_THAT(complete("berth run --gpu 1 --time"), ElementsAre("--time-limit"));
  EXPECT_THAT(complete("berth run --gpu "), IsEmpty());
  EXPECT_THAT(complete("berth run --gpu 1 -- printe"), Contains("printenv"));
  EXPECT_THAT(complete("berth cert re"), ElementsAre("revoke"));
  EXPECT_THAT(complete("berth cert revoke --dir ca a"), ElementsAre("admin"));
  EXPECT_THAT(complete("berth usage --by=q"), ElementsAre("queue"));
  EXPECT_THAT(complete("berth logs "), IsEmpty()) << "with no cluster";

  cluster_.up({"--demo-gpus", "1"});
  cluster_.must({"run", "--", "true"});
  cluster_.submit({"--hold", "--", "true"});
  EXPECT_THAT(complete("berth logs -f "), ElementsAre("2", "1"));
  EXPECT_THAT(complete("berth cancel 1 2"), ElementsAre("2"));
  EXPECT_THAT(complete("berth show 1 "), IsEmpty());
  EXPECT_THAT(complete("berth drain no"), ElementsAre("node-1"));
}

}  // namespace
}  // namespace berth::test
