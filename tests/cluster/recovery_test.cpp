#include <fmt/format.h>
#include <linux/sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::SizeIs;

class Recovery : public OnEachBackend {
 protected:
  /// With eight jobs running the daemons are killed, one job loses its rule and another exits.
  void survives_killing(const Words& daemons) {
    Words jobs;
    std::vector<Json> before;
    for (int i = 0; i < 8; ++i) jobs.push_back(cluster_.submit_held({"--gpu", "1"}));
    for (const auto& job : jobs) before.push_back(cluster_.await(job, "running"));

    for (const auto& daemon : daemons) cluster_.kill(daemon);
    remove_device_rules(before[2]["cgroup"]);
    if (daemons != Words{"scheduler"}) {
      ASSERT_THAT(cluster_.openable_in(before[2]["cgroup"]), SizeIs(8));
    }
    cluster_.release(jobs[7], 42);
    eventually("the job has exited", [&] { return !is_alive(before[7]["pid"]); });
    cluster_.up();

    EXPECT_EQ(cluster_.berth({"wait", jobs[7]}).exit_code, 42);
    EXPECT_EQ(cluster_.device("gpu7")["free"], 1);
    eventually("the repair is counted",
               [&] { return cluster_.json({"nodes"})[0]["rule_repairs"] == 1; });
    for (std::size_t i = 0; i < 7; ++i) {
      const Json task = cluster_.show(jobs[i])["tasks"][0];
      EXPECT_EQ(task, before[i]);
      EXPECT_TRUE(is_alive(task["pid"]));
      EXPECT_THAT(cluster_.openable_in(task["cgroup"]),
                  ElementsAre(task["devices"][0]["id"].get<std::string>()));
    }
    EXPECT_EQ(cluster_.submit({"--", "true"}), "9");
    EXPECT_THAT(lines_of(read(cluster_.file("starts"))), SizeIs(8));
  }

  void await_start_of(int count) {
    eventually("the jobs have begun",
               [&] { return std::ssize(lines_of(read(cluster_.file("starts")))) == count; });
  }
};

BERTH_ON_EACH_BACKEND(Recovery);

TEST_P(Recovery, FromKillingTheNode) {
  survives_killing({"node-1"});
}

TEST_P(Recovery, FromKillingTheScheduler) {
  cluster_.configure("node-1", "rule_check_interval", "50ms");
  survives_killing({"scheduler"});
}

TEST_P(Recovery, FromKillingBoth) {
  survives_killing({"scheduler", "node-1"});
}

TEST_P(Recovery, AReusedPidIsNeitherAdoptedNorSignalled) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  pid_t pid = cluster_.await(job, "running")["pid"];
  const pid_t shim = parent_of(pid);
  cluster_.kill("node-1");
  cluster_.must({"cancel", job});
  cluster_.release(job, 7);
  eventually("the shim has gone", [&] { return !is_alive(shim); });

  clone_args same_pid{
      .exit_signal = SIGCHLD, .set_tid = reinterpret_cast<std::uintptr_t>(&pid), .set_tid_size = 1};
  const long stranger = ::syscall(SYS_clone3, &same_pid, sizeof same_pid);
  if (stranger == 0) {
    ::alarm(120);
    ::pause();
    ::_exit(0);
  }
  ASSERT_EQ(stranger, pid);
  cluster_.up();
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 7);
  EXPECT_EQ(cluster_.device("gpu0")["free"], 1);
  EXPECT_TRUE(is_alive(pid));
  kill_and_wait(pid);
  ::waitpid(pid, nullptr, 0);
}

TEST_P(Recovery, AJobOutlivesItsShim) {
  const std::string job = cluster_.submit(
      {"--gpu", "8", "--", "sh", "-c", "echo before; mkfifo gate-1; read x < gate-1; echo after"});
  const Json task = cluster_.await(job, "running");
  eventually("it has spoken", [&] { return cluster_.must({"logs", job}) == "before\n"; });
  const std::string next = cluster_.submit({"--gpu", "1", "--", "true"});
  kill_and_wait(parent_of(task["pid"]));
  eventually("the node has noticed", [&] {
    return cluster_.must({"why", job}).find("shim was killed") != std::string::npos;
  });
  EXPECT_TRUE(is_alive(task["pid"]));
  EXPECT_EQ(cluster_.show(next)["state"], "pending");

  cluster_.release(job, 0);
  const Json ended = cluster_.await(job, "lost");
  EXPECT_EQ(ended["exit_code"], nullptr);
  EXPECT_THAT(ended["reason"], HasSubstr("exit code unknown"));
  EXPECT_EQ(cluster_.must({"logs", job}), "before\nafter\n");
  cluster_.await(next, "succeeded");
}

TEST_P(Recovery, AJobWhoseShimDiedWithTheNodeCanBeCancelled) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const Json task = cluster_.await(job, "running");
  cluster_.kill("node-1");
  kill_and_wait(parent_of(task["pid"]));
  cluster_.up();
  EXPECT_EQ(cluster_.device("gpu0")["free"], 0);
  cluster_.must({"cancel", job});
  cluster_.await(job, "cancelled");
  EXPECT_FALSE(is_alive(task["pid"]));
}

TEST_P(Recovery, AfterARebootTheJobIsLostAndItsPolicyDecides) {
  const std::string once = cluster_.submit_held({"--gpu", "1"});
  const std::string again = cluster_.submit_held({"--gpu", "1", "--retries", "1"});
  const std::array tasks{cluster_.await(once, "running"), cluster_.await(again, "running")};
  await_start_of(2);

  // A reboot as the node can see it: every process gone, and the records from another boot.
  cluster_.kill("node-1");
  for (const auto& task : tasks) {
    kill_and_wait(parent_of(task["pid"]));
    eventually("the cgroup is empty", [&] {
      native::kill_cgroup(task["cgroup"]);
      return !native::is_populated(task["cgroup"]);
    });
  }
  edit_records(cluster_.file("node-1"), [](pb::Record& record) {
    if (record.has_container()) record.mutable_container()->set_boot_id("earlier");
    if (record.has_inventory()) record.mutable_inventory()->set_boot_id("earlier");
  });
  cluster_.up();

  EXPECT_THAT(cluster_.await(once, "lost")["reason"], HasSubstr("rebooted"));
  await_start_of(3);
  cluster_.release(again, 0);
  EXPECT_THAT(cluster_.await(again, "succeeded")["attempts"], SizeIs(2));
}

TEST_P(Recovery, ADamagedStoreIsKeptAndTheManifestsTakeOver) {
  const std::string job = cluster_.submit_held({"--gpu", "2"});
  const Json task = cluster_.await(job, "running");
  cluster_.kill("node-1");
  write(cluster_.file("node-1/store/CURRENT"), "rubbish");
  cluster_.up();

  EXPECT_EQ(read(cluster_.file("node-1/store.damaged-1/CURRENT")), "rubbish");
  EXPECT_THAT(cluster_.must({"nodes"}), HasSubstr("the store was damaged"));
  EXPECT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre("gpu0", "gpu1"));
  EXPECT_EQ(cluster_.must({"run", "--gpu", "1", "--", "printenv", "CUDA_VISIBLE_DEVICES"}),
            "gpu2\n");
  cluster_.release(job, 5);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 5);
}

TEST_P(Recovery, AnUnknownOwnerWithholdsEveryDevice) {
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  const Json task = cluster_.await(job, "running");
  cluster_.kill("node-1");
  kill_and_wait(parent_of(task["pid"]));
  fs::remove_all(cluster_.file("node-1/store"));
  fs::remove_all(cluster_.file("node-1/containers"));
  cluster_.up();

  const std::string next = cluster_.submit({"--gpu", "1", "--", "true"});
  EXPECT_THAT(cluster_.must({"why", next}),
              HasSubstr("container 1.0.0.1 runs with no record of its devices"));
  EXPECT_THAT(cluster_.openable_in(task["cgroup"]), ElementsAre("gpu0"));
  cluster_.release(job, 0);
  cluster_.await(job, "lost");
  cluster_.await(next, "succeeded");
}

TEST_P(Recovery, ASilentNodeIsGivenUpAndWhatWasCancelledIsKilledWhenItReturns) {
  cluster_.configure("scheduler", "lost_after", "500ms");
  const std::string job = cluster_.submit_held({"--gpu", "1", "--retries", "1"});
  const Json task = cluster_.await(job, "running");
  cluster_.kill("node-1");
  eventually("it is given up", [&] { return cluster_.show(job)["state"] == "pending"; });
  cluster_.must({"cancel", job});
  EXPECT_THAT(cluster_.log_of("scheduler"), HasSubstr("node-1 was silent"));
  EXPECT_TRUE(is_alive(task["pid"]));
  EXPECT_EQ(cluster_.device("gpu0")["free"], 0);

  cluster_.up();
  eventually("the device is free", [&] { return cluster_.device("gpu0")["free"] == 1; });
  EXPECT_FALSE(is_alive(task["pid"]));
  EXPECT_EQ(cluster_.show(job)["state"], "cancelled");
}

}  // namespace
}  // namespace berth::test
