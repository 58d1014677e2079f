// The intel-fpga and xrt plugins under real daemons, with stand-ins for the vendors' programs and
// for sysfs, and device files that have no driver.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

/// For files whose major is denied only in part. On v1 that needs a major with a driver; this is
/// that of /dev/null, which has nothing behind its high minors.
constexpr unsigned kCommonMajor = 1;

class FpgaVendors : public OnEachBackend {
 protected:
  /// Makes the file in dev/, and for the probe a twin in devices/ that outlasts a reset.
  void make_node(const std::string& name, unsigned major_number, unsigned minor_number) {
    for (const auto& path : {"dev/" + name, "devices/" + fs::path(name).filename().string()}) {
      fs::create_directories(fs::path(cluster_.file(path)).parent_path());
      fs::remove(cluster_.file(path));
      ASSERT_EQ(
          ::mknod(cluster_.file(path).c_str(), S_IFCHR | 0666, makedev(major_number, minor_number)),
          0);
    }
  }

  /// The tool runs in the cluster's folder.
  void start(const std::string& plugin, const std::string& script) {
    write(cluster_.file("tool"), fmt::format("#!/bin/sh\ncd {}\n{}\n", cluster_.file(""), script));
    ::chmod(cluster_.file("tool").c_str(), 0755);
    for (int gpu = 0; gpu < 8; ++gpu) fs::remove(cluster_.file(fmt::format("devices/gpu{}", gpu)));
    cluster_.configure("node-1", "lock_dir", ".");
    cluster_.configure(
        "node-1", "plugins",
        fmt::format("\n  {}: {{tool: tool, device_dir: dev, sys_dir: sys, interval: 200ms}}",
                    plugin));
  }

  /// Card N has the address 0000:0N:00.1 and the render minor 128 + N.
  void plug_xrt_card(unsigned card) {
    const std::string render = fmt::format("renderD{}", 128 + card);
    make_node("dri/" + render, kCommonMajor, 128 + card);
    make_node(fmt::format("xclmgmt{}", card * 256), 123, card);
    fs::create_directories(
        cluster_.file(fmt::format("sys/bus/pci/devices/0000:0{}:00.1/drm/{}", card, render)));
  }

  /// Two cards, and a display adapter with their major. The stand-in tool lists what sysfs has.
  /// Asked to program, it prints the image and exits with 0, as XRT's wrapper always may.
  void start_xrt() {
    make_node("dri/renderD128", kCommonMajor, 128);
    plug_xrt_card(1);
    plug_xrt_card(2);
    start("xrt", R"sh([ "$1" = program ] && cat "$5" && exit 0
cards=$(ls sys/bus/pci/devices | sed 's/.*/{"bdf":"&"}/' | paste -s -d ,)
echo '{"system":{"host":{"devices":['"$cards"']}}}' > "$5")sh");
  }

  std::string opened_by_a_job_with(const Words& flags) {
    return cluster_.must(Words{"run"} + flags + Words{"--", cluster_.probe(), "open"} +
                         cluster_.device_files());
  }
};

BERTH_ON_EACH_BACKEND(FpgaVendors);

TEST_P(FpgaVendors, IntelCardsWithOneMinorAreKeptApartAndProgrammedOnce) {
  make_node("aclone0", 122, 0);
  make_node("acltwo0", 123, 0);
  start("intel-fpga", R"sh(
[ "$1" = program ] && echo "$2 ${3##*.} $(cat "$3")" >> programmed && exit
card() { printf -- '--- %s ---\n%s Passed Board\n PCIe %s\nDIAGNOSTIC_PASSED\n' "$@"; }
card acl0 aclone0 01:00.0; card acl12 acltwo0 02:00.0; exit 1)sh");
  const Json first = cluster_.await(cluster_.submit_held({"--fpga", "1"}), "running");
  ASSERT_EQ(first["devices"][0]["id"], "0000:01:00.0");
  EXPECT_THAT(cluster_.openable_in(first["cgroup"]), ElementsAre("aclone0"));
  EXPECT_EQ(opened_by_a_job_with({}), "");

  write(cluster_.file("design"), "gates");
  const Words with_image{"--fpga", "1", "--bitstream", cluster_.file("design")};
  EXPECT_EQ(opened_by_a_job_with(with_image), "acltwo0\n");
  EXPECT_EQ(read(cluster_.file("programmed")), "acl12 aocx gates\n");
  const Json resources = Json::parse(
      cluster_.must(Words{"run"} + with_image + Words{"--", "printenv", "BERTH_RESOURCES"}));
  EXPECT_EQ(resources["fpga"]["addresses"], Json::array({"acl12"}));
  EXPECT_EQ(read(cluster_.file("programmed")), "acl12 aocx gates\n");
}

TEST_P(FpgaVendors, AnXrtJobOpensItsRenderNodeAndNeverAManagementNode) {
  start_xrt();
  EXPECT_EQ(opened_by_a_job_with({}), "renderD128\n");
  const Json task = cluster_.await(cluster_.submit_held({"--fpga", "2"}), "running");
  const Words own{"renderD128", "renderD129", "renderD130"};
  EXPECT_EQ(cluster_.openable_in(task["cgroup"]), own);

  fs::remove(cluster_.file("tool"));
  eventually("the tool fails", [&] { return cluster_.device("0000:01:00.1")["healthy"] == false; });
  make_node("xclmgmt768", 123, 3);
  EXPECT_EQ(cluster_.openable_in(task["cgroup"]), own);
  make_node("xfpga/flash.m768.0", kCommonMajor, 200);
  eventually("a management file that came while the tool fails is denied too",
             [&] { return cluster_.openable_in(task["cgroup"]) == own; });
}

TEST_P(FpgaVendors, AJobDoesNotRunOnAnImageThatXrtFailedToLoad) {
  start_xrt();
  const auto run_on = [&](const std::string& image) {
    write(cluster_.file("design"), image);
    return cluster_.berth({"run", "--fpga", "2", "--bitstream", "design", "--", "echo", "ran"});
  };
  expect_refusal(run_on("ERROR: Could not program device"), 125, "Could not program device");
  EXPECT_EQ(cluster_.device("0000:01:00.1")["image"], nullptr);
  EXPECT_EQ(run_on("INFO: xrt-smi program succeeded").out, "ran\n");
}

TEST_P(FpgaVendors, ACardThatItsJobResetsStaysThatJobsAndTheOthersStayInService) {
  start_xrt();
  const pid_t node = cluster_.pid_of("node-1");
  const std::string job = cluster_.submit_held({"--fpga", "1"});
  const Json task = cluster_.await(job, "running");
  const std::string card = "0000:01:00.1";
  ASSERT_EQ(task["devices"][0]["id"], card);
  const auto expect_only_its_owner_opens_it = [&] {
    EXPECT_EQ(cluster_.device(card)["owners"][0]["job"], 1);
    EXPECT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre("renderD128", "renderD129"));
    EXPECT_EQ(opened_by_a_job_with({"--fpga", "1"}), "renderD128\nrenderD130\n");
  };

  fs::remove_all(cluster_.file("sys/bus/pci/devices/" + card));
  fs::remove(cluster_.file("dev/dri/renderD129"));
  eventually("it is missed", [&] { return cluster_.device(card)["healthy"] == false; });
  expect_only_its_owner_opens_it();

  plug_xrt_card(1);
  eventually("it is back", [&] { return cluster_.device(card)["healthy"] == true; });
  expect_only_its_owner_opens_it();

  cluster_.release(job, 0);
  cluster_.await(job, "succeeded");
  EXPECT_EQ(opened_by_a_job_with({"--fpga", "2"}), "renderD128\nrenderD129\nrenderD130\n");
  EXPECT_EQ(cluster_.pid_of("node-1"), node);
}

}  // namespace
}  // namespace berth::test
