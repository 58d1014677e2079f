// `berth doctor --burn-in` under real daemons and real device rules. NVML, CUDA and the Python with
// PyTorch are stand-ins, and the cards' files have no driver.

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <csignal>

#include "tests/cluster/cluster.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::StartsWith;

/// Each finding as "STATUS CHECK: TEXT".
Words findings_in(const std::string& json) {
  Words findings;
  for (const auto& finding : Json::parse(json)) {
    EXPECT_EQ(finding["remedy"].is_null(), finding["status"] == "ok") << finding;
    findings.push_back(fmt::format("{} {}: {}", finding.value("status", ""),
                                   finding.value("check", ""), finding.value("finding", "")));
  }
  return findings;
}

auto has(const std::string& kind, const std::string& words) {
  return Contains(AllOf(StartsWith(kind + ':'), HasSubstr(words)));
}

class BurnIn : public ::testing::Test {
 protected:
  void SetUp() override { BERTH_NEEDS_ROOT(); }

  /// The Python is a file that a test may write.
  [[nodiscard]] Words command(const Words& flags = {}) const {
    return Words{"env"} + variables_ + cluster_.cli() +
           Words{"doctor", "--burn-in", "--json", "--python", "./python"} + flags;
  }

  void expect_no_job_left() const {
    for (const auto& job : cluster_.json({"jobs"})) EXPECT_FALSE(job["ended_at"].is_null()) << job;
  }

  Words burn_in(int exit_code) const {
    const Ran ran = run(command());
    EXPECT_EQ(ran.exit_code, exit_code) << ran.out << ran.err;
    expect_no_job_left();
    return findings_in(ran.out);
  }

  void set_python(const std::string& script) const {
    write(cluster_.file("python"), "#!/bin/sh\n" + script + '\n');
    fs::permissions(cluster_.file("python"), fs::perms::owner_all);
  }

  /// Each rank reports this.
  void set_all_reduce(const Json& report) const {
    set_python(fmt::format("echo \"$3\"'{}'", report.dump()));
  }

  Cluster cluster_;
  Words variables_;
};

TEST_F(BurnIn, OnStandInsItTriesTheRulesAndSaysWhatItSkips) {
  cluster_.up({"--demo-gpus", "4", "--cpus", "2"});
  cluster_.must({"drain", "node-1", "--device", "gpu3"});
  const Words findings = burn_in(0);
  EXPECT_THAT(findings, has("skipped devices", "gpu3 is not tried: it is drained"));
  EXPECT_THAT(findings, has("ok isolation", "on each of 3 gpu devices"));
  EXPECT_THAT(findings, has("ok isolation", "with no device opens none"));
  EXPECT_THAT(findings, has("ok peers", "the 3 tasks of a gang"));
  EXPECT_THAT(findings, has("ok peers", "the 2 tasks of a gang"));
  EXPECT_THAT(findings, has("skipped peers", "the GPUs are stand-ins"));
  EXPECT_THAT(findings, has("skipped numbering", "the GPUs are stand-ins"));
  EXPECT_THAT(findings, has("skipped share limit", "no card of NVIDIA's"));
  EXPECT_THAT(findings, has("skipped all-reduce", "there is no such program"));
}

TEST_F(BurnIn, ItLeavesABusyCardAlone) {
  cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
  const std::string job = cluster_.submit_held({"--gpu", "0.5"});
  cluster_.await(job, "running");
  const Words findings = findings_in(run(command()).out);
  EXPECT_THAT(findings, has("skipped devices", "job " + job + " has it"));
  EXPECT_THAT(findings, has("ok isolation", "on each of 1 gpu devices"));
  EXPECT_THAT(findings, has("skipped peers", "needs two free GPUs"));
  cluster_.release(job, 0);
  cluster_.await(job, "succeeded");
}

TEST_F(BurnIn, ItFailsWithoutIsolation) {
  cluster_.up({"--demo-gpus", "3", "--cpus", "4"});
  cluster_.configure("node-1", "isolation", "off");
  const Words findings = burn_in(1);
  EXPECT_THAT(findings, has("failure isolation", "the task with no device opens"));
  EXPECT_THAT(findings, has("failure isolation",
                            "the task with gpu0 opens " + cluster_.file("devices/gpu1")));
  EXPECT_THAT(findings, has("failure peers", " opens "));
}

TEST_F(BurnIn, ItFailsWhereTheUserCannotOpenACard) {
  cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
  ::chmod(cluster_.file("devices/gpu1").c_str(), 0600);
  const Ran ran =
      run(cluster_.cli(kNobody) + Words{"doctor", "--burn-in", "--json", "--python", "absent"});
  EXPECT_EQ(ran.exit_code, 1);
  EXPECT_THAT(findings_in(ran.out), AllOf(has("failure isolation", "gpu1: Permission denied"),
                                          has("failure peers", "the task with gpu0 cannot open")));
}

TEST_F(BurnIn, ItNeedsOneNodeThatTakesWork) {
  cluster_.up({"--nodes", "2", "--demo-gpus", "1", "--cpus", "2"});
  expect_refusal(run(command()), 1, "choose one with --node");
  expect_refusal(run(command({"--node", "absent"})), 1, "absent");
  cluster_.must({"drain", "node-1"});
  expect_refusal(run(command({"--node", "node-1"})), 1, "node-1 is drained");
  EXPECT_EQ(run(command({"--node", "node-2"})).exit_code, 0);
  expect_refusal(cluster_.berth({"doctor", "--node", "node-2"}), 2, "go with --burn-in");
}

TEST_F(BurnIn, TheAllReduceCanFail) {
  cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
  set_all_reduce({{"right", false}, {"on_gpu", true}});
  EXPECT_THAT(burn_in(1), has("failure all-reduce", "got a wrong sum"));
  set_python("[ $RANK = 0 ] && exec sleep 600; echo 'NCCL error: unhandled' >&2; exit 3");
  EXPECT_THAT(burn_in(1), has("failure all-reduce", "NCCL error: unhandled"));
  set_all_reduce({{"right", true}, {"on_gpu", false}});
  EXPECT_THAT(burn_in(0), has("skipped all-reduce", "NCCL was not tried"));
}

TEST_F(BurnIn, CtrlCEndsItsJobs) {
  cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
  set_python("touch " + cluster_.file("hangs") + "; exec sleep 600");
  Background doctor(command());
  eventually("the all-reduce hangs", [&] { return exists(cluster_.file("hangs")); });
  ::kill(doctor.pid(), SIGINT);
  EXPECT_NE(doctor.wait(), 0);
  EXPECT_THAT(doctor.err(), HasSubstr("was interrupted"));
  expect_no_job_left();
}

/// Three cards whose minor numbers are in another order than their buses.
class BurnInWithCuda : public BurnIn {
 protected:
  void SetUp() override {
    BERTH_NEEDS_ROOT();
    fs::create_directory(cluster_.file("dev"));
    std::string cards;
    for (unsigned index = 0; index < 3; ++index) {
      const std::string file = cluster_.file(fmt::format("dev/nvidia{}", minor_of(index)));
      ASSERT_EQ(::mknod(file.c_str(), S_IFCHR | 0666, makedev(126, minor_of(index))), 0);
      cards += fmt::format("{}={} ", file, 0xa0 + index);
    }
    fs::copy_file(program("libstand-in-cuda.so"), cluster_.file("libcuda.so.1"));
    variables_ = {"LD_LIBRARY_PATH=" + cluster_.file(""), "STAND_IN_CARDS=" + cards,
                  "STAND_IN_GREEDY=" + cluster_.file("greedy"), "STAND_IN_MANNER=limited"};
    set_cards("");
    cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
    cluster_.configure("node-1", "lock_dir", ".");
    cluster_.configure("node-1", "plugins",
                       "\n  nvidia: {library: nvml.so, tool: nvidia-smi, device_dir: dev, "
                       "proc_dir: proc, sys_dir: sys}");
  }

  static unsigned minor_of(unsigned index) { return (index + 1) % 3; }
  static std::string id_of(unsigned index) {
    return fmt::format("GPU-{0}{0}{0}{0}-{0}{0}-{0}{0}-{0}{0}-{0}{0}{0}{0}{0}{0}",
                       fmt::format("a{}", index));
  }

  void set_cards(const std::string& processes) const {
    Words cards;
    for (unsigned index = 0; index < 3; ++index) {
      cards.push_back(NvidiaMachine::card(
          index, minor_of(index), fmt::format("uuid={} computing={}", id_of(index), processes)));
    }
    machine_.set(cards);
  }

  void set_manner(const std::string& manner) { variables_.back() = "STAND_IN_MANNER=" + manner; }
  void turn_limits_off() const { cluster_.configure("node-1", "gpu_memory_limits", "off"); }

  NvidiaMachine machine_{cluster_.file("")};
};

TEST_F(BurnInWithCuda, ASoundHostPassesEveryCheck) {
  set_all_reduce({{"right", true}, {"on_gpu", true}, {"bytes_a_second", 3e10}});
  const Words findings = burn_in(0);
  EXPECT_THAT(findings, has("skipped devices", "gpu0 is not tried: its plugin no longer runs"));
  EXPECT_THAT(findings, Contains(StartsWith("skipped")).Times(1));
  EXPECT_THAT(findings, has("ok numbering", "in each of 8 tasks"));
  EXPECT_THAT(findings, has("ok peers", "each of 3 tasks reads the memory"));
  EXPECT_THAT(findings, has("ok share limit", "the driver refused a task"));
  EXPECT_THAT(findings, has("ok all-reduce",
                            "3 ranks got the right sums through NCCL, with a bus "
                            "bandwidth of 40.0 GB/s"));
}

TEST_F(BurnInWithCuda, AWrongNumberingFails) {
  turn_limits_off();
  set_manner("reversed");
  set_all_reduce({{"right", true}, {"on_gpu", false}, {"for_gpus", true}});
  const Words findings = burn_in(1);
  EXPECT_THAT(findings, has("failure numbering",
                            id_of(0) + " and CUDA_VISIBLE_DEVICES=0, CUDA lists [a2a2a2a2"));
  EXPECT_THAT(findings, has("skipped share limit", "shares have no limit on this node"));
  EXPECT_THAT(findings, has("failure all-reduce", "PyTorch finds no GPU"));
}

TEST_F(BurnInWithCuda, WrongPeerMemoryFailsAndNoneIsAWarning) {
  turn_limits_off();
  set_manner("bad-peers");
  EXPECT_THAT(burn_in(1), has("failure peers", "it read 0 where task 1 had written 2"));
  set_manner("no-peers");
  EXPECT_THAT(burn_in(0), has("warning peers", "cuIpcOpenMemHandle_v2 fails with error 217"));
}

TEST_F(BurnInWithCuda, AShareThatGetsTooLittleFails) {
  set_manner("exhausted");
  EXPECT_THAT(burn_in(1), has("failure share limit", "got only 0"));
}

TEST_F(BurnInWithCuda, AShareThatNobodyLimitsFails) {
  set_manner("");
  EXPECT_THAT(burn_in(1), has("failure share limit", "and still ran after"));
}

TEST_F(BurnInWithCuda, TheWatchStopsTheGreedyTask) {
  set_manner("");
  Background doctor(command());
  eventually("a task is above its share",
             [&] { return contains(read(cluster_.file("greedy")), "\n"); });
  set_cards(lines_of(read(cluster_.file("greedy"))).front());
  EXPECT_EQ(doctor.wait(), 0) << doctor.out();
  EXPECT_THAT(findings_in(doctor.out()), has("ok share limit", "stopped (out of GPU memory"));
}

}  // namespace
}  // namespace berth::test
