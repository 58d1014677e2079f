// Devices that fail, come, go or are used by others, and how devices are shown and chosen.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;

/// In a tool, ends the plugin's process as a crash in a vendor's library would.
const char* const kKillPlugin = "grep -qx berth-node /proc/$PPID/comm && kill -KILL $PPID";

/// The demo's gpu0, and beside it whatever the stand-in for a vendor's tool prints.
class Health : public ::testing::Test {
 protected:
  void start(const std::string& devices, const std::string& keys = "interval: 100ms") {
    cluster_.up({"--demo-gpus", "1", "--cpus", "8"});
    report(devices);
    const auto file = cluster_.file("node-1.yaml");
    write(file, fmt::format("lock_dir: .\n{}  script: {{discover: tool, {}}}\n", read(file), keys));
    cluster_.kill("node-1");
    cluster_.up();
  }

  void set_tool(const std::string& body) {
    write(cluster_.file("tool.new"),
          fmt::format("#!/bin/sh\ncd {}\n{}\n", cluster_.file(""), body));
    ::chmod(cluster_.file("tool.new").c_str(), 0755);
    fs::rename(cluster_.file("tool.new"), cluster_.file("tool"));
  }

  static std::string printing(const std::string& devices) {
    return fmt::format(R"(echo '{{"kind": "gpu", "devices": [{}]}}')", devices);
  }
  void report(const std::string& devices) { set_tool(printing(devices)); }

  /// Makes the device file anew, and returns the card as the tool lists it.
  std::string plug_in(const std::string& id, unsigned major_number) {
    const std::string path = cluster_.file("devices/" + id);
    fs::create_directory(cluster_.file("devices"));
    fs::remove(path);
    EXPECT_EQ(::mknod(path.c_str(), S_IFCHR | 0666, makedev(major_number, 0)), 0);
    return Json{{"id", id}, {"paths", {path}}, {"model", id}, {"stand_in", true}}.dump();
  }

  void await_reason(const std::string& id, const std::string& words) {
    eventually(id + " says " + words,
               [&] { return contains(cluster_.device(id)["reason"].dump(), words); });
  }
  void await_service(const std::string& id) {
    eventually(id + " is in service", [&] { return cluster_.device(id)["reason"].is_null(); });
  }

  Cluster cluster_;
};

TEST_F(Health, AToolThatHangsCrashesOrPrintsRubbishCostsOnlyItsPlugin) {
  const std::string card = R"({"id": "card", "model": "X1"})";
  start(card, "interval: 100ms, timeout: 1s");
  const auto owner = cluster_.submit_held({"--gpu", "1", "--gpu-model", "X1"});
  cluster_.await(owner, "running");
  const pid_t node = cluster_.pid_of("node-1");

  for (const auto& [body, words] : {std::pair("exec sleep 60", "did not finish"),
                                    {"ulimit -c 0; kill -SEGV $$", "exited with 139"},
                                    {"echo '<html>'", "discovery failed"},
                                    {kKillPlugin, "its process ended"}}) {
    SCOPED_TRACE(body);
    set_tool(body);
    await_reason("card", words);
    EXPECT_EQ(cluster_.must({"run", "--gpu", "1", "--", "printenv", "CUDA_VISIBLE_DEVICES"}),
              "gpu0\n");
    EXPECT_EQ(cluster_.device("card")["owners"][0]["job"], 1);
    EXPECT_THAT(cluster_.must({"nodes"}), HasSubstr("the script plugin failed"));
    report(card);
    await_service("card");
  }
  EXPECT_TRUE(is_alive(node));
  cluster_.release(owner, 0);
  cluster_.await(owner, "succeeded");
}

TEST_F(Health, APluginThatDiesSoonAfterEachAnswerIsRestartedWithBackOff) {
  start(R"({"id": "card"})", "interval: 1ms");
  // Each process gets one answer, and dies at the next question.
  set_tool(
      fmt::format("if [ -e seen-$PPID ]; then date +%s%3N >> deaths; {}; fi; : > seen-$PPID\n{}",
                  kKillPlugin, printing(R"({"id": "card"})")));
  Words deaths;
  eventually("it has died six times", [&] {
    deaths = lines_of(read(cluster_.file("deaths")));
    return deaths.size() >= 6;
  });
  EXPECT_GE(std::stoll(deaths[5]) - std::stoll(deaths[0]), 100 + 200 + 400 + 800);
}

TEST_F(Health, TheRulesOfARunningJobFollowDevicesThatComeAndGo) {
  BERTH_NEEDS_ROOT();
  const std::string own = plug_in("own", 122);
  start(own);
  const auto job = cluster_.submit_held({"--gpu", "1", "--gpu-model", "own"});
  const std::string cgroup = cluster_.await(job, "running")["cgroup"];

  const std::string added = plug_in("added", 123);
  report(own + ',' + added);
  eventually("the new card is denied", [&] {
    return contains(cluster_.must({"devices"}), "added") &&
           cluster_.openable_in(cgroup) == Words{"own"};
  });
  EXPECT_EQ(cluster_.must(
                Words{"run", "--gpu", "1", "--gpu-model", "added", "--", cluster_.probe(), "open"} +
                cluster_.device_files()),
            "added\n");

  report("");
  await_reason("own", "no longer found");
  EXPECT_EQ(cluster_.device("added")["free"], 0);
  EXPECT_EQ(cluster_.device("gpu0")["free"], 1);
  EXPECT_THAT(cluster_.openable_in(cgroup), ElementsAre("own"));

  // They come back with each other's numbers.
  report(plug_in("own", 123) + ',' + plug_in("added", 122));
  await_service("own");
  eventually("the rules have followed",
             [&] { return cluster_.openable_in(cgroup) == Words{"own"}; });
  EXPECT_EQ(cluster_.device("own")["owners"][0]["job"], 1);
}

TEST_F(Health, AFaultWithholdsACardUntilItIsResumed) {
  start(R"({"id": "card", "model": "X1", "fault": "ECC error"})");
  await_reason("card", "ECC error");
  report(R"({"id": "card", "model": "X1", "temperature": 40})");
  eventually("it has answered well", [&] { return cluster_.device("card")["temperature"] == 40; });
  const auto job = cluster_.submit({"--gpu", "1", "--gpu-model", "X1", "--", "true"});
  EXPECT_THAT(cluster_.must({"why", job}), HasSubstr("ECC error"));
  cluster_.must({"resume", "node-1", "--device", "card"});
  cluster_.await(job, "succeeded");
}

TEST_F(Health, AGpuThatAnOutsiderHoldsIsWithheldUnlessThatIsAllowed) {
  // A terminal of the test's own stands in for the card, since it can really be opened.
  const Fd terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_TRUE(terminal && ::unlockpt(terminal.get()) == 0);
  const std::string path = ::ptsname(terminal.get());
  start(Json{{"id", "card"}, {"model", "X1"}, {"paths", {path}}}.dump());
  const auto holding_as = [&](const std::string& name) {
    fs::copy_file("/bin/sleep", cluster_.file(name), fs::copy_options::skip_existing);
    return Words{"sh", "-c", R"(exec "$0" 600 3< "$1")", cluster_.file(name), path};
  };
  const auto await_outsider = [&](const std::string& name) {
    eventually(name + " is shown",
               [&] { return contains(cluster_.must({"devices"}), "outside: " + name); });
  };

  const Background display(holding_as("Xorg"));
  await_outsider("Xorg");
  const auto job =
      cluster_.submit(Words{"--gpu", "0.5", "--gpu-model", "X1", "--"} + holding_as("inside"));
  cluster_.await(job, "running");
  {
    const Background miner(holding_as("miner"));
    await_reason("card", fmt::format("process {} (miner) uses it outside Berth", miner.pid()));
    EXPECT_EQ(cluster_.device("card")["free"], 0);
    EXPECT_EQ(cluster_.device("card")["outside"].size(), 2U) << "the job is no outsider";
    EXPECT_EQ(cluster_.show(job)["state"], "running");
  }
  await_service("card");

  const Background miner(holding_as("miner"));
  cluster_.configure("node-1", "plugins",
                     "\n  script: {discover: tool, interval: 100ms, allow_outside: [miner]}");
  await_outsider("miner");
  EXPECT_EQ(cluster_.device("card")["free"], 0.5);
}

TEST_F(Health, ListingsShowUsageAndLinksAndJobsChooseByThem) {
  Words cards;
  for (int card = 0; card < 4; ++card) {
    cards.push_back(Json{
        {"id", fmt::format("card{}", card)},
        {"model", "NVIDIA A100-SXM4"},
        {"memory_mib", card == 3 ? 81'920 : 40'960},
        {"memory_used_mib", 1024},
        {"utilization", 37},
        {"temperature", 61},
        {"numa_node",
         card % 2}}.dump());
  }
  start(fmt::to_string(fmt::join(cards, ",")));
  const auto given = [&](const Words& flags) {
    const auto job = cluster_.submit(flags + Words{"--gpu-model", "a100", "--", "true"});
    const Json task = cluster_.await(job, "succeeded");
    Words ids;
    for (const auto& device : task["devices"]) ids.push_back(device["id"]);
    return ids;
  };
  EXPECT_THAT(given({"--gpu", "2"}), ElementsAre("card0", "card2"));
  EXPECT_THAT(given({"--gpu", "2", "--topology", "spread"}), ElementsAre("card0", "card1"));
  EXPECT_THAT(given({"--gpu", "1", "--gpu-memory", "41G"}), ElementsAre("card3"));
  expect_refusal(cluster_.berth({"submit", "--gpu", "1", "--gpu-model", "A10", "--", "true"}), 1,
                 "the cluster has NVIDIA A100-SXM4");

  const auto job = cluster_.submit_held({"--gpu", "0.25", "--gpu-memory", "80G"});
  cluster_.await(job, "running");
  EXPECT_THAT(cluster_.must({"devices"}),
              ContainsRegex("card3 +gpu +NVIDIA A100-SXM4 +1G of 80G +37% +61C .*0.75 +none +job " +
                            job + ".*0.25.* healthy"));
  EXPECT_THAT(cluster_.must({"topology", "node-1"}), ContainsRegex("card0 .*X +SYS +NODE +SYS +0"));
  const Json links = cluster_.json({"topology", "node-1"})["links"];
  ASSERT_EQ(links.size(), 6U);
  EXPECT_EQ(links[1], (Json{{"a", "card0"}, {"b", "card2"}, {"link", "NODE"}}));
  expect_refusal(cluster_.berth({"topology", "node-9"}), 1, "there is no node node-9");
}

}  // namespace
}  // namespace berth::test
