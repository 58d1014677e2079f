// The amd and script plugins under real daemons, with device files that have no driver.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "tests/checkout.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

void make_node(const Cluster& cluster, const std::string& name, unsigned minor_number) {
  fs::create_directories(fs::path(cluster.file(name)).parent_path());
  ASSERT_EQ(::mknod(cluster.file(name).c_str(), S_IFCHR | 0666, makedev(122, minor_number)), 0);
}

/// By a rename, since the node may run it at any time.
void put_script(const Cluster& cluster, const std::string& name, const std::string& body) {
  write(cluster.file("draft"), fmt::format("#!/bin/sh\n{}\n", body));
  fs::permissions(cluster.file("draft"), fs::perms::owner_all);
  fs::rename(cluster.file("draft"), cluster.file(name));
}

void start(const Cluster& cluster, const std::string& plugins) {
  cluster.up({"--demo-gpus", "1", "--cpus", "4"});
  fs::remove(cluster.file("devices/gpu0"));
  cluster.configure("node-1", "lock_dir", ".");
  cluster.configure("node-1", "plugins", plugins);
}

TEST(AmdGpus, AJobOpensKfdAndItsOwnRenderNodeOnly) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  // A card, then two partitions that share a unique id. Minor 131 is another vendor's.
  const Words nodes{"location_id 768\nunique_id 10", "location_id 1024\nunique_id 11",
                    "location_id 1025\nunique_id 11"};
  for (unsigned i = 0; i < nodes.size(); ++i) {
    const auto folder = cluster.file(fmt::format("sys/class/kfd/kfd/topology/nodes/{}", i));
    fs::create_directories(folder);
    write(folder + "/properties",
          fmt::format("simd_count 96\ndrm_render_minor {}\n{}\n", 128 + i, nodes[i]));
  }
  Words files{"dev/kfd"};
  make_node(cluster, files[0], 0);
  for (unsigned minor_number = 128; minor_number <= 131; ++minor_number) {
    files.push_back(fmt::format("dev/dri/renderD{}", minor_number));
    make_node(cluster, files.back(), minor_number);
  }
  start(cluster, "\n  amd: {sys_dir: sys, device_dir: dev}");
  const auto seen_with = [&](const Words& flags) {
    return lines_of(cluster.must(
        Words{"run"} + flags +
        Words{"--", "sh", "-c", R"(echo "[${ROCR_VISIBLE_DEVICES-unset}]"; exec "$0" open "$@")",
              cluster.probe()} +
        files));
  };

  EXPECT_THAT(seen_with({}), ElementsAre("[]", "renderD131"));
  EXPECT_THAT(seen_with({"--gpu", "2", "--gpu-model", "partition"}),
              ElementsAre("[0,1]", "kfd", "renderD129", "renderD130", "renderD131"));
  cluster.await(cluster.submit_held({"--gpu", "2"}), "running");  // Packed into one card.
  EXPECT_THAT(seen_with({"--gpu", "1"}), ElementsAre("[0]", "kfd", "renderD128", "renderD131"));
}

/// The example of docs/plugins/script.md, with cards 0 and 1.
class ExamplePlugin : public ::testing::Test {
 protected:
  void SetUp() override {
    fs::copy(in_checkout("config/examples/plugin"), cluster_.file("npu"));
    plug_in("0");
    plug_in("1");
    const std::string yaml = read(cluster_.file("npu/plugins.yaml"));
    start(cluster_, yaml.substr(yaml.find("\n  script:")));
  }

  void plug_in(const std::string& number) const {
    ASSERT_EQ(run({cluster_.file("npu/plug-in"), number}).exit_code, 0);
  }

  /// Without the repeats that a crash may cause.
  [[nodiscard]] Words history() const {
    Words lines = lines_of(read(cluster_.file("npu/sys/npu0/history")));
    lines.erase(std::ranges::unique(lines).begin(), lines.end());
    return lines;
  }

  Cluster cluster_;
};

TEST_F(ExamplePlugin, PreparesBeforeAndReleasesAfterEachJobAlsoThroughACrash) {
  EXPECT_EQ(cluster_.must({"run", "--device", "npu=1", "--", "sh", "-c",
                           "echo $NPU_VISIBLE_DEVICES; cat npu/sys/npu*/power"}),
            "0\non\noff\n");
  eventually("the card is free", [&] { return cluster_.device("npu-SN1000")["free"] == 1; });
  EXPECT_THAT(history(),
              ElementsAre("prepare npu-SN1000 for job 1", "release npu-SN1000 after job 1"));

  const std::string job = cluster_.submit_held({"--device", "npu=2"});
  const pid_t pid = cluster_.await(job, "running")["pid"];
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(read(cluster_.file("npu/sys/npu0/power")), "on\n");
  cluster_.kill("node-1");
  cluster_.release(job, 0);
  eventually("the job has ended", [&] { return !is_alive(pid); });
  cluster_.up();
  cluster_.await(job, "succeeded");
  cluster_.must({"run", "--device", "npu=2", "--", "true"});
  eventually("the last release has run", [&] { return history().back().ends_with("after job 3"); });
  EXPECT_THAT(history(),
              ElementsAre("prepare npu-SN1000 for job 1", "release npu-SN1000 after job 1",
                          "prepare npu-SN1000 for job 2", "release npu-SN1000 after job 2",
                          "prepare npu-SN1000 for job 3", "release npu-SN1000 after job 3"));

  write(cluster_.file("npu/sys/npu0/temperature"), "95\n");
  eventually("it is too hot", [&] { return cluster_.device("npu-SN1000")["reason"] == "too hot"; });
}

TEST_F(ExamplePlugin, ACardThatAppearsIsDeniedToARunningJobAndOfferedToTheNext) {
  BERTH_NEEDS_ROOT();
  fs::remove(cluster_.file("devices"));
  fs::create_directory_symlink("npu/dev", cluster_.file("devices"));
  const Json first = cluster_.await(cluster_.submit_held({"--device", "npu=2"}), "running");
  plug_in("2");
  eventually("it is listed", [&] { return contains(cluster_.must({"devices"}), "npu-SN1002"); });
  const Json next = cluster_.await(cluster_.submit_held({"--device", "npu=1"}), "running");
  EXPECT_THAT(cluster_.openable_in(first["cgroup"]), ElementsAre("npu0", "npu1", "npuctl"));
  EXPECT_THAT(cluster_.openable_in(next["cgroup"]), ElementsAre("npu2", "npuctl"));
}

TEST(Scripts, SparksAddressesReachTheJob) {
  const Cluster cluster;
  put_script(cluster, "gpus", R"(echo '{"name": "gpu", "addresses": ["0", "1"]}')");
  write(
      cluster.file("resources.json"),
      R"([{"id": {"componentName": "spark.worker", "resourceName": "fpga"}, "addresses": ["0"]}])");
  start(
      cluster,
      "\n  script: [{discover: gpus, visible_variable: CARDS}, {resources_file: resources.json}]");
  const Words seen = lines_of(cluster.must(
      {"run", "--gpu", "2", "--fpga", "1", "--", "printenv", "BERTH_RESOURCES", "CARDS"}));
  EXPECT_EQ(Json::parse(seen.at(0)), Json::parse(R"({
      "gpu": {"addresses": ["0", "1"], "ids": ["gpu-0", "gpu-1"], "share": 1},
      "fpga": {"addresses": ["0"], "ids": ["fpga-0"], "share": 1}})"));
  EXPECT_EQ(seen.at(1), "0,1");
  EXPECT_THAT(cluster.must({"nodes"}), HasSubstr("scheduled but not isolated"));
}

TEST(Scripts, OneThatMisbehavesAffectsOnlyItsOwnDevicesAndTheirOwnersStay) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  const auto listing = [&](const std::string& kind) {
    return fmt::format(
        R"(echo '{{"devices": [{{"id": "{0}0", "kind": "{0}", "paths": ["{1}0"]}}]}}')", kind,
        cluster.file("devices/" + kind));
  };
  make_node(cluster, "devices/good0", 0);
  make_node(cluster, "devices/bad0", 1);
  put_script(cluster, "good", listing("good"));
  put_script(cluster, "bad", listing("bad"));
  start(cluster, "\n  script: [{discover: good}, {discover: bad, interval: 200ms, timeout: 2s}]");
  const std::string job = cluster.submit_held({"--device", "bad=1"});
  const Json task = cluster.await(job, "running");

  const std::vector<std::pair<std::string, std::string>> failures{
      {"exec sleep 30", "did not finish"},
      {"kill -KILL $$", "exited with 137"},
      {"echo '{rubbish'", "is not JSON: '{rubbish'"}};
  for (const auto& [body, words] : failures) {
    put_script(cluster, "bad", body);
    eventually(words, [&] { return contains(cluster.device("bad0")["reason"].dump(), words); });
    EXPECT_EQ(cluster.device("bad0")["owners"][0]["job"], 1);
    EXPECT_THAT(cluster.openable_in(task["cgroup"]), ElementsAre("bad0"));
    EXPECT_EQ(cluster.must(Words{"run", "--device", "good=1", "--", cluster.probe(), "open"} +
                           cluster.device_files()),
              "good0\n");
  }
  put_script(cluster, "bad", listing("bad"));
  eventually("it is well", [&] { return cluster.device("bad0")["healthy"] == true; });
  cluster.release(job, 0);
  EXPECT_EQ(cluster.await(job, "succeeded")["pid"], task["pid"]);
}

}  // namespace
}  // namespace berth::test
