// Discovery and identity, with a stand-in for nvidia-smi and device files that have no driver.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

/// Card N has the UUID GPU-N, index N and a utilisation of 10 N percent.
void install_cards(const Cluster& cluster, unsigned major_number,
                   const std::vector<unsigned>& minors) {
  fs::remove_all(cluster.file("devices"));
  fs::create_directory(cluster.file("devices"));
  const auto make_node = [&](const std::string& name, unsigned minor_number) {
    ASSERT_EQ(::mknod(cluster.file("devices/" + name).c_str(), S_IFCHR | 0666,
                      makedev(major_number, minor_number)),
              0);
  };
  make_node("nvidiactl", 255);
  std::string xml = "<nvidia_smi_log>";
  for (std::size_t card = 0; card < minors.size(); ++card) {
    make_node(fmt::format("nvidia{}", minors[card]), minors[card]);
    xml += fmt::format(
        "<gpu><uuid>GPU-{0}</uuid><minor_number>{1}</minor_number>"
        "<utilization><gpu_util>{0}0 %</gpu_util></utilization></gpu>",
        card, minors[card]);
  }
  write(cluster.file("smi"), fmt::format("#!/bin/sh\necho '{}</nvidia_smi_log>'\n", xml));
  ::chmod(cluster.file("smi").c_str(), 0755);
}

class Nvidia : public OnEachBackend {
 protected:
  void start_with(const std::vector<unsigned>& minors) {
    install_cards(cluster_, 122, minors);
    cluster_.configure("node-1", "lock_dir", ".");
    cluster_.configure("node-1", "plugins", "\n  nvidia: {tool: smi, device_dir: devices}");
  }
};

BERTH_ON_EACH_BACKEND(Nvidia);

TEST_P(Nvidia, RuleEnvironmentRecordAndUsageMeanOneCard) {
  const std::vector<unsigned> minors{2, 3, 0, 1};
  start_with(minors);
  for (std::size_t card = 0; card < minors.size(); ++card) {
    const std::string id = fmt::format("GPU-{}", card);
    const std::string name = fmt::format("nvidia{}", minors[card]);
    const std::string job =
        cluster_.submit({"--gpu", "1", "--", "sh", "-c",
                         "printenv CUDA_VISIBLE_DEVICES BERTH_DEVICE_PATHS; exec sleep 600"});
    const Json task = cluster_.await(job, "running");
    EXPECT_EQ(task["devices"][0]["id"], id);
    EXPECT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre(name, "nvidiactl"));
    eventually("it has spoken", [&] { return !cluster_.must({"logs", job}).empty(); });
    EXPECT_THAT(lines_of(cluster_.must({"logs", job})),
                ElementsAre(id, cluster_.file("devices/" + name)));
    EXPECT_EQ(cluster_.device(id)["utilization"], 10 * card);
    EXPECT_EQ(cluster_.device(id)["owners"][0]["job"], card + 1);
  }
}

TEST_P(Nvidia, OwnersAndHealthFollowTheCardWhenItIsRenumbered) {
  start_with({0, 1, 2});
  const Json task = cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running");
  ASSERT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre("nvidia0", "nvidiactl"));

  for (const unsigned major_number : {122U, 123U}) {
    cluster_.kill("node-1");
    install_cards(cluster_, major_number, {2, 0, 1});
    fs::remove(cluster_.file("devices/nvidia1"));
    cluster_.up();
    eventually("the rules have followed", [&] {
      return cluster_.openable_in(task["cgroup"]) == Words{"nvidia2", "nvidiactl"};
    });
    EXPECT_EQ(cluster_.device("GPU-0")["owners"][0]["job"], 1);
    EXPECT_EQ(cluster_.device("GPU-2")["healthy"], false);
    EXPECT_EQ(cluster_.must(Words{"run", "--gpu", "1", "--", cluster_.probe(), "open"} +
                            cluster_.device_files()),
              "nvidia0\nnvidiactl\n");
  }
}

TEST_P(Nvidia, AFailingToolShortensNoDenyListAndEndsNoJob) {
  start_with({0, 1});
  const Json task = cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running");
  cluster_.kill("node-1");
  remove_device_rules(task["cgroup"]);
  write(cluster_.file("smi"), "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n");
  cluster_.up();
  eventually("the rules are back",
             [&] { return cluster_.json({"nodes"})[0]["rule_repairs"] == 1; });

  EXPECT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre("nvidia0", "nvidiactl"));
  EXPECT_THAT(cluster_.device("GPU-1")["reason"], HasSubstr("version mismatch"));
  EXPECT_EQ(cluster_.must(Words{"run", "--", cluster_.probe(), "open"} + cluster_.device_files()),
            "nvidiactl\n");
}

TEST_P(Nvidia, ASecondNodeCannotClaimTheSameCard) {
  start_with({0});
  cluster_.await(cluster_.submit_held({"--gpu", "1"}), "running");
  cluster_.kill("node-1");  // The job's shim holds the claim.
  const Cluster other;
  other.up({"--demo-gpus", "1"});
  other.configure("node-1", "lock_dir", cluster_.file(""));
  other.configure("node-1", "plugins",
                  fmt::format("\n  nvidia:\n    tool: {}\n    device_dir: {}", cluster_.file("smi"),
                              cluster_.file("devices")));
  EXPECT_EQ(other.device("GPU-0")["free"], 0);
  EXPECT_THAT(other.device("GPU-0")["reason"], HasSubstr("another Berth node on this host"));
  cluster_.up();
  EXPECT_EQ(cluster_.device("GPU-0")["reason"], nullptr);
}

TEST(Devices, OneMissingFileMakesOnlyThatDeviceUnhealthy) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "3"});
  cluster.kill("node-1");
  fs::remove(cluster.file("devices/gpu0"));
  cluster.up();
  EXPECT_EQ(cluster.device("gpu0")["healthy"], false);
  EXPECT_THAT(cluster.device("gpu0")["reason"], HasSubstr("devices/gpu0: No such file"));
  EXPECT_EQ(cluster.must({"run", "--gpu", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES"}),
            "gpu1,gpu2\n");
}

TEST(Devices, ACardThatIsRenamedUnderItsOwnerIsWithheld) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  const std::string job = cluster.submit_held({"--gpu", "1"});
  cluster.await(job, "running");
  for (int restart = 0; restart < 2; ++restart) {
    cluster.configure(
        "node-1", "plugins",
        "\n  static:\n    devices: [{id: renamed, paths: devices/gpu0, stand_in: true}]");
    EXPECT_EQ(cluster.device("renamed")["reason"],
              "container 1.0.0.1 may hold it under another id");
  }
  const std::string next = cluster.submit({"--gpu", "1", "--", "true"});
  EXPECT_EQ(cluster.show(next)["tasks"][0]["node"], nullptr);
  cluster.release(job, 0);
  EXPECT_EQ(cluster.await(next, "succeeded")["devices"][0]["id"], "renamed");
}

TEST(Devices, AnIdInOnlyThatMatchesNothingIsNamed) {
  const Cluster cluster;
  cluster.up({"--demo-gpus", "1"});
  cluster.configure("node-1", "plugins",
                    "\n  static:\n    only: [gpu9]\n    devices: [{id: gpu0, paths: devices/gpu0, "
                    "stand_in: true}]");
  EXPECT_THAT(cluster.must({"nodes"}),
              HasSubstr("plugins.static.only names gpu9, which was not found"));
}

TEST(Devices, TwoNodesOnOneMachineKeepToTheirOwn) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  cluster.up({"--nodes", "2", "--demo-gpus", "2"});
  const Json first = cluster.await(cluster.submit_held({"--gpu", "2"}), "running");
  const Json second = cluster.await(cluster.submit_held({"--gpu", "2"}), "running");
  EXPECT_EQ(second["node"], "node-2");
  EXPECT_THAT(cluster.openable_in(first["cgroup"]), ElementsAre("gpu0", "gpu1"));
  EXPECT_THAT(cluster.openable_in(second["cgroup"]), ElementsAre("gpu2", "gpu3"));
}

TEST(Devices, DiscoverReadsACapturedReportWithNoCluster) {
  const Cluster folder;
  write(folder.file("report.xml"),
        "<nvidia_smi_log><gpu><product_name>Card</product_name><uuid>GPU-a</uuid><minor_number>3</"
        "minor_number>"
        "<fb_memory_usage><total>1024 MiB</total></fb_memory_usage></gpu></nvidia_smi_log>");
  const Json found = Json::parse(run({program("berth-node"), "discover", "--plugin", "nvidia",
                                      "--from", folder.file("report.xml"), "--json"})
                                     .out)[0];
  EXPECT_EQ(Json::array({found["id"], found["kind"], found["model"], found["minor"],
                         found["memory_mib"], found["healthy"]}),
            Json::array({"GPU-a", "gpu", "Card", 3, 1024, true}));
}

}  // namespace
}  // namespace berth::test
