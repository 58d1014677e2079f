// The files that tasks leave in their staged folders.

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "native/container/container_files.hpp"
#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Whether the file system has yet to find a place on the disk for the start of the file.
bool is_only_in_memory(const std::string& path) {
  alignas(fiemap) std::array<char, sizeof(fiemap) + sizeof(fiemap_extent)> buffer{};
  auto* map = new (buffer.data()) fiemap;
  map->fm_start = 0;
  map->fm_length = FIEMAP_MAX_OFFSET;
  map->fm_flags = 0;
  map->fm_extent_count = 1;
  const auto file = native::open_file(path, O_RDONLY);
  EXPECT_TRUE(file) << path;
  return file && ::ioctl(file->get(), FS_IOC_FIEMAP, map) == 0 && map->fm_mapped_extents == 1 &&
         (map->fm_extents[0].fe_flags & FIEMAP_EXTENT_DELALLOC) != 0;
}

class Fetching : public Surroundings {
 protected:
  void SetUp() override {
    move_to_own_folder();
    write(own_file("kept.txt"), "as staged\n");
    write(own_file("edited.txt"), "as staged\n");
    cluster_.up({"--cpus", "4"});
  }

  [[nodiscard]] Ran stage(const Words& flags, const std::string& script) const {
    return run(as_user(Words{"submit", "--wait", "--copy", "kept.txt", "--copy", "edited.txt"} +
                       flags + shell(script)));
  }

  [[nodiscard]] Ran fetch(const Words& arguments) const {
    return run(as_user(Words{"fetch"} + arguments));
  }

  [[nodiscard]] Words files_in(const std::string& folder) const {
    return lines_of(must_run(
        {"sh", "-c", R"(find "$0" ! -type d -printf '%P\n' | LC_ALL=C sort)", own_file(folder)}));
  }
};

TEST_F(Fetching, NewAndChangedFilesComeBackWhole) {
  const Ran ran = stage({}, R"(echo AS STAGED > edited.txt; mkdir -p deep/er __pycache__ locked
      seq 900000 > deep/er/model; : > empty; echo x > __pycache__/a.pyc; ln -s deep/er/model latest
      echo 'echo hi' > 'run me'; chmod +x 'run me'; echo secret > locked/file; chmod 0 locked/file locked
      mkfifo pipe; ln -s /etc/shadow shadow)");
  EXPECT_EQ(ran.exit_code, 0);
  EXPECT_THAT(ran.err, HasSubstr("job 1 has left files; 'berth fetch 1'"));
  EXPECT_THAT(cluster_.must({"show", "1"}), HasSubstr("'berth fetch 1'"));

  EXPECT_THAT(fetch({"1"}).err, HasSubstr("fetched 7 files into job-1"));
  EXPECT_THAT(files_in("job-1"), ElementsAre("deep/er/model", "edited.txt", "empty", "latest",
                                             "locked/file", "run me", "shadow"));
  EXPECT_TRUE(read(own_file("job-1/latest")) == run({"seq", "900000"}).out);
  EXPECT_EQ(read(own_file("job-1/edited.txt")), "AS STAGED\n");
  EXPECT_EQ(read(own_file("job-1/locked/file")), "secret\n");
  EXPECT_EQ(fs::read_symlink(own_file("job-1/shadow")), "/etc/shadow");
  EXPECT_EQ(::access(own_file("job-1/run me").c_str(), X_OK), 0);
  EXPECT_THAT(fetch({"--list", "1"}).out, HasSubstr("6188895  deep/er/model\n"));
}

TEST_F(Fetching, AFolderWithNothingNewIsRemoved) {
  EXPECT_EQ(stage({}, "cat kept.txt; mkdir empty").err, "");
  await_clean();
  EXPECT_THAT(left_in("node-1.work/kept"), IsEmpty());
  expect_refusal(fetch({"1"}), 1, "job 1 has left no files");
}

TEST_F(Fetching, AFileThatDiffersIsReplacedOnlyByForce) {
  ASSERT_EQ(stage({}, "echo new > a; echo new > b").exit_code, 0);
  ASSERT_EQ(fetch({"1", "out"}).exit_code, 0);
  EXPECT_EQ(fetch({"1", "out"}).exit_code, 0);
  write(own_file("out/a"), "mine");
  fs::remove(own_file("out/b"));
  expect_refusal(fetch({"1", "out"}), 1, "out/a is there already with other contents");
  EXPECT_EQ(read(own_file("out/a")), "mine");
  EXPECT_THAT(files_in("out"), ElementsAre("a", "b"));
  EXPECT_EQ(fetch({"1", "out", "--force"}).exit_code, 0);
  EXPECT_EQ(read(own_file("out/a")), "new\n");
}

TEST_F(Fetching, EachTaskAndEachAttemptHasItsOwn) {
  ASSERT_EQ(stage({"--array", "3-4", "--retries", "1"},
                  "echo $BERTH_TASK_INDEX.$BERTH_ATTEMPT > result; [ $BERTH_ATTEMPT = 2 ]")
                .exit_code,
            0);
  EXPECT_THAT(fetch({"1", "all"}).err, HasSubstr("earlier attempts have left files too"));
  EXPECT_THAT(files_in("all"), ElementsAre("task-3/result", "task-4/result"));
  EXPECT_EQ(read(own_file("all/task-4/result")), "4.2\n");
  EXPECT_EQ(fetch({"1", "one", "--task", "3", "--attempt", "1"}).exit_code, 0);
  EXPECT_EQ(read(own_file("one/result")), "3.1\n");
  expect_refusal(fetch({"1", "--task", "3", "--attempt", "4"}), 1,
                 "there is no attempt 4: that task of job 1 has had 2");
}

TEST_F(Fetching, ATreeThatIsTooDeepCostsOnlyItself) {
  ASSERT_EQ(stage({}, R"(echo a > a; echo model > model.pt; name=$(printf %0200d 0)
      mkdir deep; for i in $(seq 25); do mkdir up; mv deep up/$name; mv up deep; done)")
                .exit_code,
            0);
  const Ran ran = fetch({"1"});
  EXPECT_EQ(ran.exit_code, 1);
  EXPECT_THAT(ran.err, HasSubstr("not fetched: cannot read the folder deep/000"));
  EXPECT_THAT(ran.err, HasSubstr("fetched 2 files"));
  EXPECT_THAT(files_in("job-1"), ElementsAre("a", "model.pt"));
}

TEST_F(Fetching, FilesSurviveAnEndWhileTheNodeManagerIsDead) {
  const std::string job =
      lines_of(must_run(as_user(
                   Words{"submit", "--copy", "kept.txt"} +
                   shell(fmt::format(
                       "trap 'echo saved > model; exit' TERM; echo $$ > {}; sleep 600 & wait",
                       own_file("pid"))))))
          .at(0);
  eventually("it is ready", [&] { return read(own_file("pid")).ends_with('\n'); });
  cluster_.kill("node-1");
  const pid_t pid = std::stoi(read(own_file("pid")));
  ::kill(-pid, SIGTERM);
  eventually("it has ended", [&] { return !is_alive(pid); });
  // The node takes this for a reboot, in which unsynced files may have lost their contents.
  const std::string folder = cluster_.file("node-1/containers/" + job + ".0.0.1");
  eventually("its exit is recorded", [&] { return exists(folder + "/exit"); });
  auto manifest = native::parse_manifest(read(folder + "/manifest")).value();
  manifest.boot_id = "earlier";
  write(folder + "/manifest", native::format(manifest));
  cluster_.up();
  EXPECT_THAT(run(as_user({"wait", job})).err, HasSubstr("files, which may be incomplete"));
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(fetch({job, "out"}).exit_code, 0);
  EXPECT_EQ(read(own_file("out/model")), "saved\n");
}

TEST_F(Fetching, TheOldestGoPastTheLimitAndAFetchSaysSo) {
  cluster_.configure("node-1", "keep_outputs_size", "3M");
  for (int turn = 0; turn < 2; ++turn)
    ASSERT_EQ(stage({}, "head -c 2M /dev/zero > big").exit_code, 0);
  eventually("only the newest is kept",
             [&] { return left_in("node-1.work/kept") == Words{"2.0.0.1"}; });
  expect_refusal(fetch({"1"}), 1, "have been removed from their node");
  EXPECT_EQ(fetch({"2"}).exit_code, 0);
}

TEST_F(Fetching, FilesAreOnTheDiskWhenTheJobHasEnded) {
  write(cluster_.file("fresh"), std::string(100'000, 'x'));
  if (!is_only_in_memory(cluster_.file("fresh")))
    GTEST_SKIP() << "needs a file system that delays allocation";
  // A few files are synced one by one, and many all at once.
  for (const auto& [job, files] : {std::pair{"1", "2"}, {"2", "200"}}) {
    ASSERT_EQ(stage({}, fmt::format("mkdir d; for i in $(seq {}); do seq 9999 > d/$i; done", files))
                  .exit_code,
              0);
    const std::string file =
        cluster_.file(fmt::format("node-1.work/kept/{}.0.0.1/work/d/{}", job, files));
    eventually("they are put away", [&] { return exists(file); });
    EXPECT_FALSE(is_only_in_memory(file));
  }
}

TEST_F(Fetching, OnlyWhatHasArrivedWholeIsRemoved) {
  ASSERT_EQ(stage({"--array", "1-2"}, "echo new > a").exit_code, 0);
  ASSERT_EQ(fetch({"1", "out"}).exit_code, 0);
  write(own_file("out/task-2/a"), "mine");
  expect_refusal(fetch({"1", "out", "--remove"}), 1, "task-2: nothing is removed");
  expect_refusal(fetch({"1", "--task", "1", "--list"}), 1, "have been removed");
  EXPECT_THAT(cluster_.must({"show", "1"}), HasSubstr("'berth fetch 1'"));

  EXPECT_EQ(fetch({"1", "second", "--task", "2", "--remove"}).exit_code, 0);
  EXPECT_EQ(read(own_file("second/a")), "new\n");
  EXPECT_THAT(cluster_.must({"show", "1"}), HasSubstr("which have been removed since"));
  EXPECT_EQ(run(as_user({"wait", "1"})).err,
            "berth: job 1 left files, which have been removed since\n");
  eventually("their room is free", [&] {
    return left_in("node-1.work/kept").empty() && left_in("node-1.work/trash").empty();
  });
}

TEST_F(Fetching, DiscardingTakesEveryAttemptsFilesAndFetchesNone) {
  ASSERT_EQ(stage({"--retries", "2"}, "echo x > a; [ $BERTH_ATTEMPT = 3 ]").exit_code, 0);
  EXPECT_EQ(fetch({"1", "out", "--discard"}).exit_code, 2);
  EXPECT_EQ(fetch({"1", "--list", "--remove"}).exit_code, 2);
  EXPECT_THAT(fetch({"1", "--discard", "--attempt", "2"}).err, HasSubstr("of 1 attempt "));
  EXPECT_EQ(fetch({"1", "--list"}).exit_code, 0);
  EXPECT_EQ(fetch({"1", "--discard"}).exit_code, 0);
  EXPECT_THAT(left_in("node-1.work/kept"), IsEmpty());
  EXPECT_FALSE(exists(own_file("job-1")));
}

TEST_F(Fetching, FilesThatWereRemovedNoLongerCountAgainstTheLimit) {
  cluster_.configure("node-1", "keep_outputs_size", "3M");
  ASSERT_EQ(stage({}, "echo small > a").exit_code, 0);
  for (const char* job : {"2", "3", "4"}) {
    ASSERT_EQ(stage({}, "head -c 2M /dev/zero > big").exit_code, 0);
    ASSERT_EQ(fetch({job, "--remove"}).exit_code, 0);
    eventually("its room is free", [&] { return left_in("node-1.work/trash").empty(); });
  }
  EXPECT_EQ(fetch({"1"}).exit_code, 0);
}

TEST_F(Fetching, NobodyElseGetsThemAndTheNodeReadsOnlyWhatTheUserMay) {
  BERTH_NEEDS_ROOT();
  ASSERT_EQ(stage({}, "echo mine > result").exit_code, 0);
  expect_refusal(run(cluster_.cli(1) + Words{"fetch", "1"}), 1, "belongs to another user");
  expect_refusal(run(cluster_.cli(1) + Words{"fetch", "1", "--discard"}), 1, "another user");

  eventually("they are put away", [&] { return !left_in("node-1.work/kept").empty(); });
  write(own_file("secret"), "root's");
  ::chmod(own_file("secret").c_str(), 0600);
  fs::create_hard_link(own_file("secret"), cluster_.file("node-1.work/kept/1.0.0.1/work/link"));
  expect_refusal(fetch({"1"}), 1, "cannot read link");
  EXPECT_FALSE(exists(own_file("job-1/link")));
  EXPECT_EQ(read(own_file("job-1/result")), "mine\n");
}

}  // namespace
}  // namespace berth::test
