#include <fmt/format.h>

#include <csignal>
#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Not;
using ::testing::StartsWith;

/// Each finding as "STATUS CHECK: TEXT => REMEDY".
Words findings_of(const Words& cli, const Words& flags, int exit_code) {
  const Ran ran = run(cli + Words{"doctor", "--json"} + flags);
  EXPECT_EQ(ran.exit_code, exit_code) << ran.out << ran.err;
  Words findings;
  for (const auto& finding : Json::parse(ran.out)) {
    EXPECT_EQ(finding["remedy"].is_null(), finding["status"] == "ok") << finding;
    findings.push_back(fmt::format("{} {}: {} => {}", finding.value("status", ""),
                                   finding.value("check", ""), finding.value("finding", ""),
                                   finding["remedy"].dump()));
  }
  return findings;
}

auto has(const std::string& kind, const std::string& words) {
  return Contains(AllOf(StartsWith(kind + ':'), HasSubstr(words)));
}

class Doctor : public ::testing::Test {
 protected:
  [[nodiscard]] Words examine(int exit_code) const {
    return findings_of(cluster_.cli(), {"--dir", cluster_.file("")}, exit_code);
  }

  [[nodiscard]] Words examine_node(const std::string& yaml) const {
    write(cluster_.file("lone.yaml"), "state_dir: lone\nisolation: off\n" + yaml);
    return findings_of(cluster_.cli(), {"--node-config", "lone.yaml"}, 1);
  }

  /// A stand-in for the card's folder in sysfs.
  void plug_in(const std::string& address, const char* vendor, const char* kind,
               const std::string& driver) const {
    const std::string card = cluster_.file("sys/bus/pci/devices/" + address);
    fs::create_directories(card);
    write(card + "/vendor", vendor);
    write(card + "/class", kind);
    if (!driver.empty()) fs::create_symlink("../../drivers/" + driver, card + "/driver");
  }

  Cluster cluster_;
};

TEST_F(Doctor, PassesAHealthyClusterAndNamesADeadDaemon) {
  cluster_.up({"--demo-gpus", "2"});
  const Words healthy = examine(0);
  EXPECT_THAT(healthy, has("ok plugins", "2 stand-in gpu"));
  EXPECT_THAT(healthy, has("ok scheduler", "1 of 1 nodes online"));
  EXPECT_THAT(healthy, has("ok node", "node-1 is online"));

  cluster_.kill("node-1");
  EXPECT_THAT(examine(1), has("failure node", "berth up --dir"));
  cluster_.kill("scheduler");
  fs::permissions(cluster_.file("scheduler"), fs::perms::others_read, fs::perm_options::add);
  const Words dead = examine(1);
  EXPECT_THAT(dead, has("failure scheduler", "scheduler.log"));
  EXPECT_THAT(dead, has("warning state", "chmod 700"));
  EXPECT_THAT(cluster_.berth({"doctor", "--dir", "."}).out, HasSubstr("To mend: run 'berth up"));
  expect_refusal(cluster_.berth({"doctor", "--dir", "nowhere"}), 2, "no cluster in nowhere");
}

TEST_F(Doctor, NamesADeviceWhosePrepareCommandFails) {
  cluster_.up({"--demo-gpus", "1"});
  write(cluster_.file("prepare"), "#!/bin/sh\necho the fan is stuck >&2\nexit 1\n");
  fs::permissions(cluster_.file("prepare"), fs::perms::owner_exec, fs::perm_options::add);
  cluster_.kill("node-1");
  std::string yaml = read(cluster_.file("node-1.yaml"));
  yaml.insert(yaml.find("    exclusive_majors"), "    prepare: " + cluster_.file("prepare") + '\n');
  write(cluster_.file("node-1.yaml"), yaml);
  cluster_.up();
  cluster_.submit({"--gpu", "1", "--", "true"});
  eventually("it is unhealthy", [&] { return cluster_.device("gpu0")["healthy"] == false; });
  EXPECT_THAT(examine(0), has("warning devices", "the fan is stuck"));
}

TEST_F(Doctor, TriesTheKernelAsRootAndSaysWhatAUserCannot) {
  BERTH_NEEDS_ROOT();
  cluster_.up({"--demo-gpus", "1"});
  EXPECT_THAT(examine(0), has("ok cgroups", "denied a device"));
  const std::string job = cluster_.submit_held({"--memory", "64M"});
  const fs::path cgroup = cluster_.await(job, "running").value("cgroup", "");
  // Other tests' doctors may be at work beside this one.
  eventually("no probe's cgroup is left", [&] {
    return std::ranges::none_of(native::list_folder(cgroup.parent_path().parent_path()),
                                [](const auto& name) { return name.starts_with("berth-probe"); });
  });
  const Words of_user = findings_of(cluster_.cli(kNobody), {"--dir", "."}, 0);
  EXPECT_THAT(of_user, has("skipped cgroups", "sudo berth doctor"));
  EXPECT_THAT(of_user, has("ok node", "node-1 is online"));

  fs::permissions(cluster_.file(""), fs::perms::others_write, fs::perm_options::add);
  EXPECT_THAT(examine(1), has("failure state", "gain root's rights"));
  fs::permissions(cluster_.file(""), fs::perms::others_write, fs::perm_options::remove);
}

TEST_F(Doctor, FindsMissingDriversAndTools) {
  plug_in("0000:01:00.0", "0x10de\n", "0x030200\n", "nouveau");
  plug_in("0000:01:00.1", "0x10de\n", "0x040300\n", "");
  plug_in("0000:02:00.0", "0x10ee\n", "0x120000\n", "xocl");
  const Words findings = examine_node(
      "scheduler: none.sock\ncontainer_images: {tool_dirs: [nowhere]}\n"
      "plugins: {nvidia: {sys_dir: sys, library: 'off', tool: no-smi}}\n");
  EXPECT_THAT(findings, has("failure drivers", "NVIDIA GPU at 0000:01:00.0: driver nouveau"));
  EXPECT_THAT(findings, Not(Contains(HasSubstr("0000:01:00.1"))));
  EXPECT_THAT(findings, has("failure plugins", "install nvidia-smi"));
  EXPECT_THAT(findings, has("warning plugins", "offers no Xilinx FPGA"));
  EXPECT_THAT(findings, has("warning images", "crun, skopeo, umoci"));
  EXPECT_THAT(examine_node("cpu: 2\n"), has("failure config", "cpus"));
}

TEST_F(Doctor, ChecksTheCertificateOfANodeOnAnotherHost) {
  cluster_.must({"cert", "init", "--dir", "ca"});
  cluster_.must({"cert", "node", "soon", "--dir", "ca", "--valid", "10d"});
  cluster_.must({"cert", "node", "gone", "--dir", "ca", "--valid", "1s"});
  cluster_.up({"--demo-gpus", "1"});
  cluster_.configure("scheduler", "certificate", "ca/scheduler.pem");
  const std::string address =
      fmt::format("127.{}.{}.77:7470", 1 + (::getpid() / 256 % 250), ::getpid() % 256);
  cluster_.configure("scheduler", "listen", address);
  const std::string remote = fmt::format("plugins: []\nscheduler: {}\ncertificate: ", address);

  const Words soon = examine_node(remote + "soon.pem\n");
  EXPECT_THAT(soon, has("warning certificates", "berth cert node"));
  EXPECT_THAT(soon, has("ok scheduler", address));
  EXPECT_THAT(examine(0), has("warning certificates", "that of node soon"));
  eventually("a certificate has expired", [&] {
    return ::testing::Value(examine_node(remote + "gone.pem\n"),
                            has("failure certificates", "gone.pem expired"));
  });
  cluster_.kill("scheduler");
  EXPECT_THAT(examine_node(remote + "soon.pem\n"), has("failure scheduler", "cannot reach"));
}

}  // namespace
}  // namespace berth::test
