// What a job has of its own on a node: /dev/shm, System V objects and POSIX message queues.

#include <sys/mount.h>

#include <filesystem>

#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

using ::testing::Not;

/// Makes one object of each kind.
constexpr const char* kLeave = R"(touch /dev/shm/$BERTH_JOB_ID; ipcmk -M 1M -Q -S 1 >/dev/null
  python3 -c 'import ctypes; assert ctypes.CDLL(None).mq_open(b"/berth-test", 0o102, 0o600, None) > 0')";
/// Prints the files, the number of System V objects, and whether the queue exists.
constexpr const char* kLook = R"(echo $(ls /dev/shm) $(ipcs | grep -c ^0x) $(
  python3 -c 'import ctypes; print(ctypes.CDLL(None).mq_open(b"/berth-test", 0) > 0)'))";

class OwnSharedMemory : public Surroundings {
 protected:
  void SetUp() override {
    BERTH_NEEDS_ROOT();
    cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
    move_to_own_folder();
  }

  std::string submit(const Words& flags, const std::string& script) const {
    return lines_of(must_run(as_user(Words{"submit"} + flags + shell(script)))).at(0);
  }
  [[nodiscard]] std::string output_of(const std::string& script) const {
    return must_run(as_user(Words{"run"} + shell(script)));
  }
  [[nodiscard]] std::string exec(const std::string& job, const std::string& script) const {
    return must_run(as_user(Words{"exec", job} + shell(script)));
  }
  void await_file(const std::string& name) const {
    eventually("the job has written " + name, [&] { return read(own_file(name)).ends_with('\n'); });
  }

  /// Task 0 makes its objects and then waits. Task 1 starts once `blocker` has ended, and looks.
  void expect_late_task_to_join(const std::function<void(const std::string&)>& meanwhile) const {
    const std::string blocker = cluster_.submit_held({"--gpu", "1"});
    cluster_.await(blocker, "running");
    const std::string job =
        submit({"--array", "0-1", "--gpu", "1"}, fmt::format(R"(
      [ $BERTH_TASK_INDEX = 0 ] || {{ {} >seen; exit; }}
      {}; echo >made; exec {} sleep 600)",
                                                             kLook, kLeave, wrapper_));
    await_file("made");
    const pid_t pid = cluster_.await(job, "running")["pid"];
    eventually("it sleeps", [&] { return read(fmt::format("/proc/{}/comm", pid)) == "sleep\n"; });
    meanwhile(job);
    cluster_.release(blocker, 0);
    await_file("seen");
    EXPECT_EQ(read(own_file("seen")), job + " 3 True\n");
  }

  std::string wrapper_;
};

TEST_F(OwnSharedMemory, IsTheJobsAloneAndExecJoinsIt) {
  const std::string job = submit({}, fmt::format("{}; echo >made; sleep 600", kLeave));
  await_file("made");
  cluster_.await(job, "running");
  EXPECT_EQ(exec(job, kLook), job + " 3 True\n");
  EXPECT_EQ(output_of(kLook), "0 False\n");
  // logind removes what it finds from the host's side, and there is nothing.
  EXPECT_FALSE(exists("/dev/shm/" + job));
  EXPECT_THAT(read("/proc/sysvipc/shm"), Not(HasSubstr(" 65534 ")));
  EXPECT_EQ(exec(job, "stat -c %a /dev/shm; stat -fc %b /dev/shm"),
            "1777\n" + must_run({"stat", "-fc", "%b", "/dev/shm"}));
}

TEST_F(OwnSharedMemory, NothingOfAnyKindReachesTheNextJob) {
  for (
      const std::string script :
      {"touch /dev/shm/file", "mkdir /dev/shm/folder", "ipcmk -M 1M", "ipcmk -Q", "ipcmk -S 1",
       R"(python3 -c 'import ctypes; ctypes.CDLL(None).mq_open(b"/berth-test", 0o102, 0o600, None)')"}) {
    must_run(as_user(Words{"run"} + shell(script)));
    EXPECT_EQ(output_of(kLook), "0 False\n") << script;
  }
  cluster_.must(Words{"run"} + shell("mount -t tmpfs other /dev/shm && touch /dev/shm/file"));
  EXPECT_EQ(cluster_.must(Words{"run"} + shell(kLook)), "0 False\n");
}

TEST_F(OwnSharedMemory, ALaterTaskJoinsIt) {
  expect_late_task_to_join([](const std::string&) {});
}

TEST_F(OwnSharedMemory, ItSurvivesKillsOfTheDaemonsAndTheShim) {
  expect_late_task_to_join([&](const std::string& job) {
    const pid_t shim = parent_of(cluster_.await(job, "running")["pid"]);
    cluster_.kill("scheduler");
    cluster_.kill("node-1");
    kill_and_wait(shim);
    cluster_.up();
  });
}

TEST_F(OwnSharedMemory, ItIsFoundAgainBehindMountsOfTheUsersOwn) {
  if (run({"unshare", "--map-root-user", "--mount", "true"}).exit_code != 0)
    GTEST_SKIP() << "needs user namespaces";
  // So does a task in an image. The later task must get none of those mounts, or it has no python3.
  wrapper_ =
      R"(unshare --map-root-user --mount sh -c 'mount --bind /bin/false $(realpath $(which python3)); exec "$@"' -)";
  expect_late_task_to_join([&](const std::string&) {
    cluster_.kill("node-1");
    cluster_.up();
  });
}

TEST_F(OwnSharedMemory, TheNodeCanGiveTheHostsInstead) {
  cluster_.configure("node-1", "shared_memory", "host");
  const std::string look = "stat -c %d /dev/shm; readlink /proc/self/ns/ipc";
  EXPECT_EQ(output_of(look), must_run({"sh", "-c", look}));
}

TEST_F(OwnSharedMemory, AFolderInTheHostsIsExplained) {
  std::string folder = "/dev/shm/berth-test-XXXXXX";
  ASSERT_NE(::mkdtemp(folder.data()), nullptr);
  Words command = cluster_.cli() + Words{"run", "--", "true"};
  *std::next(std::ranges::find(command, "-C")) = folder;
  EXPECT_THAT(run(command).err, HasSubstr("a job has a /dev/shm of its own"));
  std::filesystem::remove(folder);
}

TEST_F(OwnSharedMemory, NoResultIsSentWhereItWouldGoWithTheJob) {
  for (const Words& flags : {Words{"--output", "/dev/shm/out"}, Words{"--error", "/dev/shm/err"},
                             Words{"--working-dir", "/dev/shm"}}) {
    const std::string reason = cluster_.await(submit(flags, "echo result"), "failed")["reason"];
    EXPECT_THAT(reason, HasSubstr(flags[1] + " would be lost"));
  }
}

/// A tmpfs that is mounted for as long as this lives.
class Tmpfs {
 public:
  Tmpfs(std::string path, unsigned long propagation) : path_(std::move(path)) {
    std::filesystem::create_directory(path_);
    EXPECT_EQ(::mount("test", path_.c_str(), "tmpfs", 0, "size=1M"), 0);
    EXPECT_EQ(::mount(nullptr, path_.c_str(), nullptr, propagation, nullptr), 0);
  }
  Tmpfs(const Tmpfs&) = delete;
  Tmpfs& operator=(const Tmpfs&) = delete;
  ~Tmpfs() { ::umount2(path_.c_str(), MNT_DETACH); }

 private:
  std::string path_;
};

TEST_F(OwnSharedMemory, TheHostsLaterMountsReachARunningJob) {
  const Tmpfs shared(cluster_.file("shared"), MS_SHARED);
  const Tmpfs unshared(cluster_.file("private"), MS_PRIVATE);
  const std::string job = submit({}, "sleep 600");
  cluster_.await(job, "running");
  const auto await_sight = [&](const std::string& folder, const std::string& names) {
    eventually(folder + " shows " + names,
               [&] { return exec(job, fmt::format("ls '{}'", folder)) == names; });
  };
  for (const char* name : {"shared/later one", "private/later one"}) {
    const std::string folder = cluster_.file(name);
    {
      const Tmpfs later(folder, MS_PRIVATE);
      write(folder + "/data", "");
      await_sight(folder, "data\n");
    }
    await_sight(folder, "");
  }

  cluster_.kill("node-1");
  const Tmpfs missed(cluster_.file("private/missed"), MS_PRIVATE);
  write(cluster_.file("private/missed/data"), "");
  cluster_.up();
  await_sight(cluster_.file("private/missed"), "data\n");
}

TEST_F(OwnSharedMemory, LockedMemoryIsUnlimitedOrTheNodeSaysWhyNot) {
  // The node manager and the submitter both begin with a low limit.
  cluster_.kill("node-1");
  const Words limited{"prlimit", "--memlock=65536:1048576"};
  must_run(limited + cluster_.cli() + Words{"up", "--dir", "."});
  const std::string limit = must_run(limited + as_user(Words{"run"} + shell("ulimit -l")));
  const bool may_raise =
      run(limited + Words{"prlimit", "--memlock=unlimited", "true"}).exit_code == 0;
  EXPECT_EQ(limit, may_raise ? "unlimited\n" : "1024\n");
  EXPECT_EQ(contains(cluster_.json({"nodes"})[0]["warnings"].dump(), "can lock only 1M"),
            !may_raise);
}

}  // namespace
}  // namespace berth::test
