// A scheduler whose store is damaged or missing, whose socket is deleted, or that is paused.

#include <fmt/format.h>

#include <fstream>

#include "core/scheduler/nodes/listening_clock.hpp"
#include "tests/cluster/inspecting.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::IsEmpty;
using ::testing::Not;

class SchedulerHealth : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "1"}); }

  void repair(const Words& flags) const {
    const Ran ran = inspect(Words{"repair", folder_, "--yes"} + flags);
    ASSERT_EQ(ran.exit_code, 0) << ran.err;
  }

  [[nodiscard]] Ran start_alone() const {
    return run({program("berth-scheduler"), "--config", cluster_.file("scheduler.yaml")});
  }

  [[nodiscard]] Ran doctor() const { return cluster_.berth({"doctor", "--dir", "."}); }

  void await_log(const std::string& daemon, const std::string& words) const {
    eventually("the log says: " + words, [&] { return contains(cluster_.log_of(daemon), words); });
  }

  Cluster cluster_;
  std::string folder_ = cluster_.file("scheduler");
};

/// Its one table has the records of some finished jobs, and `good` is a backup of it.
class DamagedTable : public SchedulerHealth {
 protected:
  static constexpr int kJobs = 8;

  void SetUp() override {
    SchedulerHealth::SetUp();
    // Each of these descriptions fills a block of its own.
    for (int job = 1; job <= kJobs; ++job) {
      cluster_.must({"run", "-e", fmt::format("PAD=mark-{}-{}", job, std::string(40'000, 'x')),
                     "--", "sh", "-c", "echo ran >> runs"});
    }
    cluster_.must({"backup", "good"});
  }

  /// Changes, in place, the first byte of the first `text` in a table.
  void damage(const std::string& text) const {
    for (const auto& file : fs::directory_iterator(folder_ + "/store")) {
      const auto at =
          file.path().extension() == ".sst" ? read(file.path()).find(text) : std::string::npos;
      if (at == std::string::npos) continue;
      std::fstream(file.path()).seekp(static_cast<std::streamoff>(at)).put('?');
      return;
    }
    FAIL() << "no table has " << text;
  }
};

TEST_F(DamagedTable, IsFoundAfterAStartAndMendedByARestore) {
  cluster_.kill("scheduler");
  damage("mark-4-");
  cluster_.up();
  await_log("scheduler", "the store is damaged");
  const Ran examined = doctor();
  EXPECT_EQ(examined.exit_code, 1);
  EXPECT_THAT(examined.out, AllOf(HasSubstr("store is damaged"), HasSubstr("--restore")));

  cluster_.kill("scheduler");
  repair({"--restore", cluster_.file("good")});
  cluster_.up();
  EXPECT_EQ(cluster_.show("4")["state"], "succeeded");
  EXPECT_THAT(doctor().out, Not(HasSubstr("damaged")));
}

TEST_F(DamagedTable, FailsABackupAndAReadAndSparesTheEarlierBackup) {
  damage("mark-4-");
  expect_refusal(cluster_.berth({"backup", "bad"}), 1, "store is damaged");
  EXPECT_FALSE(exists(cluster_.file("bad")));
  EXPECT_THAT(cluster_.berth({"show", "4"}).err, HasSubstr("store cannot be read"));
  EXPECT_THAT(cluster_.berth({"jobs", "--all"}).err, HasSubstr("store cannot be read"));
  EXPECT_THAT(findings({cluster_.file("good")}), IsEmpty());
  cluster_.kill("scheduler");
  repair({"--salvage"});
}

TEST_F(DamagedTable, ASalvageRunsNoFinishedJobAgain) {
  cluster_.kill("scheduler");
  damage("done/order/");  // That takes every status too, and the first two jobs.
  repair({"--salvage"});
  cluster_.up();
  cluster_.berth({"release", "--all"});
  for (int job = 3; job <= kJobs; ++job)
    EXPECT_EQ(cluster_.show(std::to_string(job))["state"], "succeeded");
  EXPECT_EQ(lines_of(read(cluster_.file("runs"))).size(), kJobs);
}

TEST_F(SchedulerHealth, AStoreThatIsGoneOrEmptiedIsRefusedUntilItIsRestored) {
  cluster_.must({"run", "--", "true"});
  cluster_.must({"backup", "backup"});
  cluster_.kill("scheduler");
  fs::remove_all(folder_ + "/store");
  expect_refusal(start_alone(), 1, "--restore BACKUP");
  EXPECT_FALSE(exists(folder_ + "/store"));
  EXPECT_THAT(findings({folder_}), Contains("store-damaged store"));
  EXPECT_THAT(doctor().out, HasSubstr("/store is missing"));
  fs::create_directory(folder_ + "/store");
  expect_refusal(start_alone(), 1, "/store is missing");

  repair({"--restore", cluster_.file("backup")});
  cluster_.up();
  EXPECT_EQ(cluster_.show("1")["state"], "succeeded");
}

TEST_F(SchedulerHealth, AStoreWithoutAMarkOpensAndGainsOne) {
  cluster_.kill("scheduler");
  ASSERT_TRUE(fs::remove(folder_ + "/cluster-id"));
  cluster_.up();
  cluster_.kill("scheduler");
  fs::rename(folder_ + "/store", cluster_.file("aside"));
  expect_refusal(start_alone(), 1, "/store is missing");
  fs::rename(cluster_.file("aside"), folder_ + "/store");
}

TEST_F(SchedulerHealth, ANewClusterBeginsOnlyOnceEveryStateFolderIsMovedAside) {
  cluster_.must({"run", "--", "true"});
  cluster_.must({"down", "--dir", "."});
  fs::rename(folder_, folder_ + ".old");
  expect_refusal(cluster_.berth({"up", "--dir", "."}), 1, "To begin a new cluster");
  fs::rename(cluster_.file("node-1"), cluster_.file("node-1.old"));
  cluster_.up();
  EXPECT_EQ(cluster_.submit({"--", "true"}), "1");
}

TEST_F(SchedulerHealth, ADeletedSocketComesBackAndTheOldOneIsClosed) {
  const std::string socket = cluster_.file("berth.sock");
  const pid_t scheduler = cluster_.pid_of("scheduler");
  const auto descriptors = [&] {
    return std::distance(fs::directory_iterator(fmt::format("/proc/{}/fd", scheduler)), {});
  };
  const auto before = descriptors();
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(fs::remove(socket));
    eventually("it is back", [&] { return exists(socket); });
    cluster_.must({"run", "--", "true"});
  }
  fs::remove(socket);
  cluster_.up();
  EXPECT_EQ(cluster_.pid_of("scheduler"), scheduler);
  eventually("no descriptor is left over", [&] { return descriptors() <= before; });
}

TEST_F(SchedulerHealth, UpGivesUpOnASchedulerThatDoesNotAnswer) {
  const pid_t scheduler = cluster_.pid_of("scheduler");
  const Paused paused(scheduler);
  expect_refusal(cluster_.berth({"up", "--dir", "."}), 1, fmt::format("kill -9 {}", scheduler));
}

TEST_F(SchedulerHealth, ItsOwnPauseCostsNoJob) {
  cluster_.configure("scheduler", "lost_after", "8s");
  const std::string job = cluster_.submit_held({"--gpu", "1"});
  cluster_.await(job, "running");
  {
    const Paused paused(cluster_.pid_of("scheduler"));
    await_log("node-1", "it is silent");
  }
  cluster_.must({"run", "--", "true"});
  EXPECT_THAT(cluster_.log_of("scheduler"), Not(HasSubstr("silent")));
  cluster_.release(job, 7);
  EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 7);
}

TEST(ListeningClock, CountsFromItsFirstReadingAndLittleOfAPause) {
  core::ListeningClock clock;
  EXPECT_EQ(clock.uptime_at(500s), 0s);
  EXPECT_EQ(clock.uptime_at(501s), 1s);
  EXPECT_EQ(clock.uptime_at(900s), 1s + core::ListeningClock::kLongestGap);
  EXPECT_EQ(clock.uptime_at(901s), 2s + core::ListeningClock::kLongestGap);
}

}  // namespace
}  // namespace berth::test
