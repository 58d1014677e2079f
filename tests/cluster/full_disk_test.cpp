// A daemon's state folder on a small file system that really fills.

#include <fmt/format.h>
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;

/// The mount is in a namespace of this process's own, so it cannot outlive the test's processes.
class FullDisk : public ::testing::Test {
 protected:
  void SetUp() override {
    BERTH_NEEDS_ROOT();
    if (::unshare(CLONE_NEWNS) != 0) GTEST_SKIP() << "needs a mount namespace";
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    cluster_.emplace(std::nullopt);
  }

  void TearDown() override {
    if (small_.empty()) return;
    make_room();
    cluster_->must({"down", "--dir", "."});
    // The stores are checked, and the folder removed, on the ordinary disk.
    fs::copy(small_ + "/store", small_ + ".store");
    ASSERT_EQ(::umount2(small_.c_str(), MNT_DETACH), 0);
    fs::rename(small_ + ".store", small_ + "/store");
  }

  void up_with_small_disk_for(const std::string& daemon) {
    small_ = cluster_->file(daemon);
    fs::create_directory(small_);
    ASSERT_EQ(::mount("small", small_.c_str(), "tmpfs", 0, "size=96m,mode=700"), 0);
    cluster_->up({"--demo-gpus", "2", "--demo-fpgas", "1"});
  }

  /// The node's state folder and its tasks' folders share 200 MiB.
  void up_with_small_work_disk() {
    small_ = cluster_->file("node-1");
    fs::create_directory(small_);
    ASSERT_EQ(::mount("small", small_.c_str(), "tmpfs", 0, "size=200m,mode=700"), 0);
    cluster_->up({"--cpus", "4"});
    cluster_->configure("node-1", "work_dir", small_);
  }

  [[nodiscard]] std::string submit_staged(const Words& flags, const std::string& script) const {
    write(cluster_->file("job.sh"), script);
    return cluster_->submit(flags + Words{"--copy", "job.sh", "--", "sh", "job.sh"});
  }

  /// Takes all of the disk's room but so many MiB.
  void leave_free(std::uintmax_t mebibytes) const {
    const auto size = fs::space(small_).available - (mebibytes << 20U);
    ASSERT_EQ(run({"fallocate", "-l", std::to_string(size), small_ + "/filler"}).exit_code, 0);
  }

  void fill() const {
    run({"dd", "if=/dev/zero", "of=" + small_ + "/filler", "bs=64k", "oflag=append",
         "conv=notrunc"});
  }
  void make_room() const { fs::remove(small_ + "/filler"); }

  void await_reason(const std::string& job, const std::string& words) const {
    eventually("the reason says: " + words, [&] {
      return contains(cluster_->berth({"why", job}).out, words);
    });
  }

  std::optional<Cluster> cluster_;
  std::string small_;
};

TEST_F(FullDisk, TheSchedulerRefusesNewWorkStillTakesResultsAndResumes) {
  up_with_small_disk_for("scheduler");
  const std::string running = cluster_->submit_held({"--gpu", "2"});
  const std::string queued = cluster_->submit({"--gpu", "2", "--", "true"});
  fill();
  await_reason(queued, "the scheduler's disk is full");
  expect_refusal(cluster_->berth({"submit", "--", "true"}), 1, "the scheduler's disk is full");
  cluster_->release(running, 3);
  EXPECT_EQ(cluster_->berth({"wait", running}).exit_code, 3);
  EXPECT_EQ(cluster_->show(queued)["state"], "pending");

  make_room();
  cluster_->await(queued, "succeeded");
  EXPECT_EQ(cluster_->submit({"--", "true"}), "3");
}

TEST_F(FullDisk, OutputWaitsForRoomAndNoneIsLost) {
  up_with_small_disk_for("node-1");
  const std::string job =
      cluster_->submit({"--", "sh", "-c", "until [ -e go ]; do sleep 0.02; done; seq 100000"});
  cluster_->await(job, "running");
  ASSERT_EQ(run({"fallocate", "-l", "40M", small_ + "/filler"}).exit_code, 0);
  write(cluster_->file("go"), "");
  await_reason(job, "its output waits for room");
  make_room();
  cluster_->await(job, "succeeded");
  EXPECT_TRUE(cluster_->must({"logs", job}) == run({"seq", "100000"}).out);
}

TEST_F(FullDisk, OutputThatFillsTheDiskCostsOnlyItsOwnMiddle) {
  up_with_small_disk_for("node-1");
  EXPECT_EQ(run(Words{"sh", "-c", R"("$@" run -- head -c 200M /dev/zero | wc -c)", "sh"} +
                cluster_->cli())
                .out,
            "209715200\n");
  eventually("its output is put away",
             [&] { return fs::remove_all(small_ + "/finished/1.0.0.1") > 0; });
  const std::string flood = cluster_->submit({"--", "head", "-c", "200M", "/dev/zero"});
  EXPECT_GT(cluster_->await(flood, "succeeded")["output_cut"], 0);
  EXPECT_EQ(cluster_->must({"run", "--", "seq", "100000"}).size(), 588'895U);
}

TEST_F(FullDisk, ATaskWhoseFilesFillTheDiskIsStoppedAndTheOthersGoOn) {
  up_with_small_work_disk();
  const std::string other = cluster_->submit(
      {"--", "sh", "-c", "until [ -e go ]; do sleep 0.02; done; seq 100000; echo RESULT=42"});
  cluster_->await(other, "running");
  write(cluster_->file("job.sh"), "echo early > model; dd if=/dev/zero of=big bs=1M; touch " +
                                      cluster_->file("go") + "; sleep $1");
  for (const char* pause : {"600", "0"}) {
    const std::string filler = cluster_->submit({"--copy", "job.sh", "--", "sh", "job.sh", pause});
    EXPECT_THAT(cluster_->await(filler, "failed")["reason"].get<std::string>(),
                HasSubstr("its files filled the node's disk"));
    eventually("what it wrote earlier is there", [&] {
      return contains(cluster_->berth({"fetch", "--list", filler}).out, "model");
    });
  }
  write(cluster_->file("go"), "");
  cluster_->await(other, "succeeded");
  EXPECT_THAT(cluster_->must({"logs", other}), ::testing::EndsWith("100000\nRESULT=42\n"));
}

TEST_F(FullDisk, ATaskThatKeepsWritingALittleIsNotBlamedForOthers) {
  up_with_small_work_disk();
  const std::string job =
      submit_staged({}, fmt::format("head -c 55M /dev/zero > results.db; touch {}; "
                                    "until [ -e {} ]; do echo row >> results.db; sleep 0.1; done",
                                    cluster_->file("written"), cluster_->file("go")));
  eventually("it has written", [&] { return exists(cluster_->file("written")); });
  // The node looks at the disk whenever a task ends.
  cluster_->must({"run", "--", "true"});
  leave_free(50);
  cluster_->must({"run", "--", "true"});
  make_room();
  write(cluster_->file("go"), "");
  cluster_->await(job, "succeeded");
  EXPECT_THAT(cluster_->must({"fetch", "--list", job}), HasSubstr("results.db"));
}

TEST_F(FullDisk, AFileThatOutgrowsTheDiskKeepsWhatItHadBefore) {
  up_with_small_work_disk();
  const std::string job = submit_staged(
      {}, fmt::format("seq 900000 > log; touch {}; until [ -e {} ]; do sleep 0.02; done; "
                      "cat /dev/zero >> log; sleep 600",
                      cluster_->file("written"), cluster_->file("go")));
  eventually("it has written", [&] { return exists(cluster_->file("written")); });
  cluster_->must({"run", "--", "true"});
  write(cluster_->file("go"), "");
  cluster_->await(job, "failed");
  cluster_->must({"fetch", job, "out"});
  EXPECT_TRUE(read(cluster_->file("out/log")).starts_with(run({"seq", "900000"}).out));
}

TEST_F(FullDisk, TasksThatFillTheDiskTogetherWithBackdatedFilesAreStopped) {
  up_with_small_work_disk();
  const std::string job =
      submit_staged({"--array", "1-3"},
                    "for i in $(seq 20); do head -c 5M /dev/zero > $i; touch -d 2001-01-01 $i; "
                    "done; sleep 600");
  eventually("a task is stopped", [&] {
    return contains(cluster_->show(job).dump(), "its files filled the node's disk");
  });
  EXPECT_EQ(cluster_->must({"run", "--", "seq", "100000"}).size(), 588'895U);
  cluster_->must({"cancel", job});
}

TEST_F(FullDisk, KeptFilesStayAndWritersWaitUntilTheFilesAreRemovedOnRequest) {
  up_with_small_work_disk();
  const std::string large = submit_staged({}, "head -c 80M /dev/zero > large");
  cluster_->await(large, "succeeded");
  const std::string writer =
      cluster_->submit({"--", "sh", "-c", "until [ -e go ]; do sleep 0.02; done; seq 100000"});
  cluster_->await(writer, "running");
  // There is enough left for the node's store, but not for jobs' output.
  leave_free(50);
  write(cluster_->file("go"), "");
  await_reason(writer, "its output waits for room on the node's disk; 'berth fetch ID --remove'");
  eventually("the node says so",
             [&] { return contains(cluster_->must({"nodes"}), "node-1: the disk is full"); });
  EXPECT_THAT(cluster_->berth({"doctor"}).out, HasSubstr("'berth fetch ID --remove'"));
  const std::string queued = cluster_->submit({"--", "echo", "later"});
  await_reason(queued, "node-1 has a full disk");

  cluster_->must({"fetch", large, "out", "--remove"});
  EXPECT_EQ(fs::file_size(cluster_->file("out/large")), 80U << 20U);
  cluster_->await(writer, "succeeded");
  EXPECT_EQ(cluster_->must({"logs", writer}).size(), 588'895U);
  cluster_->await(queued, "succeeded");
}

TEST_F(FullDisk, KeptFilesCanBeDiscardedFromADiskWithNoRoomAtAll) {
  up_with_small_work_disk();
  const std::string large = submit_staged({}, "head -c 100M /dev/zero > large");
  cluster_->await(large, "succeeded");
  fill();
  cluster_->kill("node-1");
  cluster_->up();
  cluster_->must({"fetch", large, "--discard"});
  EXPECT_EQ(cluster_->must({"run", "--", "seq", "100000"}).size(), 588'895U);
}

TEST_F(FullDisk, AnImageThatWouldFillTheNodesDiskIsNotCopied) {
  up_with_small_disk_for("node-1");
  write(cluster_->file("large"), "");
  fs::resize_file(cluster_->file("large"), 70 << 20);
  expect_refusal(cluster_->berth({"run", "--fpga", "1", "--bitstream", "large", "--", "true"}), 125,
                 "the node has no room for a copy");
}

TEST_F(FullDisk, ASchedulerWhoseWriteFailsAcknowledgesNothingAndResumes) {
  up_with_small_disk_for("scheduler");
  const std::string running = cluster_->submit_held({"--gpu", "2"});
  cluster_->await(running, "running");
  Background waiting(cluster_->cli() + Words{"wait", running});
  const pid_t pid = cluster_->pid_of("scheduler");
  Words large{"submit", "--gpu", "2", "--", "true"};
  large.insert(large.end(), 15, std::string(100'000, 'x'));

  // The disk has to fill, and the room that the log has reserved to run out, between two of the
  // scheduler's looks at it.
  Words acknowledged;
  eventually("a write fails", [&] {
    make_room();
    Ran ran = cluster_->berth(large);
    if (ran.exit_code != 0) return false;
    fill();
    for (; ran.exit_code == 0; ran = cluster_->berth(large))
      acknowledged.push_back(lines_of(ran.out).at(0));
    EXPECT_THAT(ran.err, HasSubstr("the scheduler's disk is full"));
    return contains(cluster_->log_of("scheduler"), "cannot write to the store");
  });
  await_reason(running, "as last stored");
  expect_refusal(cluster_->berth({"cancel", running}), 1, "the scheduler's disk is full");
  EXPECT_EQ(cluster_->json({"jobs"}).size(), acknowledged.size() + 1);
  cluster_->release(running, 3);

  make_room();
  EXPECT_EQ(waiting.wait(), 3) << waiting.err();
  for (const auto& job : acknowledged) EXPECT_EQ(cluster_->berth({"wait", job}).exit_code, 0);
  EXPECT_EQ(cluster_->json({"jobs"}).size(), acknowledged.size() + 1);
  EXPECT_TRUE(is_alive(pid));
}

TEST_F(FullDisk, ANodeStartsNothingFailsNothingAndResumes) {
  up_with_small_disk_for("node-1");
  const std::string running = cluster_->submit_held({"--gpu", "1"});
  const Json task = cluster_->await(running, "running");
  fill();
  const std::string queued = cluster_->submit({"--gpu", "1", "--array", "1-30", "--", "true"});
  await_reason(queued, "node-1 has a full disk");

  // Started on the full disk, it still reports, and still guards its containers.
  cluster_->kill("node-1");
  cluster_->up();
  EXPECT_THAT(cluster_->must({"nodes"}), HasSubstr("node-1: the disk is full"));
  EXPECT_THAT(cluster_->berth({"doctor"}).out, HasSubstr("node-1 takes no work: its disk is full"));
  EXPECT_THAT(cluster_->openable_in(task["cgroup"]), ::testing::ElementsAre("gpu0"));
  EXPECT_EQ(cluster_->show(running)["state"], "running");
  cluster_->release(running, 3);
  eventually("the job has ended", [&] { return !is_alive(task["pid"]); });

  make_room();
  EXPECT_EQ(cluster_->berth({"wait", running}).exit_code, 3);
  EXPECT_EQ(cluster_->berth({"wait", queued}).exit_code, 0);
}

TEST_F(FullDisk, AJobCanBeCancelledWhileItsNodeCannotWrite) {
  up_with_small_disk_for("node-1");
  const std::string job = cluster_->submit_held({"--gpu", "1"});
  const Json task = cluster_->await(job, "running");
  fill();
  cluster_->kill("node-1");
  cluster_->up();
  cluster_->must({"cancel", job});
  eventually("the job has ended", [&] { return !is_alive(task["pid"]); });
  make_room();
  cluster_->await(job, "cancelled");
}

}  // namespace
}  // namespace berth::test
