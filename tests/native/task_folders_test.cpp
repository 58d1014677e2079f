#include "native/container/task_folders.hpp"

#include <sys/stat.h>

#include "native/images/image_cache.hpp"
#include "native/sys/trees.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using namespace native;
using namespace std::chrono_literals;

class TaskFiles : public testing::Test {
 protected:
  TaskFiles() {
    if (::mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
  }
  ~TaskFiles() override { remove_tree(AT_FDCWD, folder_, ::geteuid()); }

  [[nodiscard]] std::string file(const std::string& name) const { return join(folder_, name); }

 private:
  std::string folder_ = "/var/tmp/berth-test-XXXXXX";
};

TEST_F(TaskFiles, NoStagedPathLeadsOutOfTheWorkingFolder) {
  TaskFolders folders(file("work"));
  const std::string absolute = file("absolute");
  for (const std::string& path : {std::string("../up"), std::string("a/../../up"), absolute,
                                  std::string(), std::string("."), std::string("a\0b", 3)}) {
    ASSERT_TRUE(folders.create("1.0.0.1"));
    const std::array files{FileToStage{path, "text"}};
    const auto staged = folders.stage("1.0.0.1", {::geteuid(), ::getegid()}, files, 022);
    ASSERT_FALSE(staged) << path;
    EXPECT_THAT(staged.error().message, HasSubstr("not a path within"));
    EXPECT_THAT(list_folder(folders.path_of("1.0.0.1")), ElementsAre("work"));
  }
  EXPECT_FALSE(exists(absolute));
}

TEST_F(TaskFiles, AFolderThatOthersCanChangeIsNotUsed) {
  fs::create_directories(file("open/trash/x/kept"));
  ::chmod(file("open").c_str(), 0777);
  fs::create_symlink(file(""), file("link"));
  for (const char* name : {"open", "link"})
    EXPECT_THAT(TaskFolders(file(name)).create("1.0.0.1").error().message,
                HasSubstr("only the node"));
  empty_trash(file("open"));
  EXPECT_TRUE(exists(file("open/trash/x/kept")));
}

TEST_F(TaskFiles, ATreeDeeperThanAPathCanBeGoesAndWhatItLinksToStays) {
  fs::create_directories(file("kept/inner"));
  fs::create_directory(file("tree"));
  auto level = open_subfolder(AT_FDCWD, file("tree"));
  const std::string name(100, 'd');
  for (int depth = 0; depth < 100; ++depth) {
    ASSERT_EQ(::mkdirat(level->get(), name.c_str(), 0700), 0);
    level = open_subfolder(level->get(), name);
  }
  ASSERT_EQ(::symlinkat(file("kept").c_str(), level->get(), "link"), 0);
  ::fchmod(level->get(), 0);
  remove_tree(AT_FDCWD, file("tree"), ::geteuid());
  EXPECT_THAT(list_folder(file("")), ElementsAre("kept"));
  EXPECT_TRUE(exists(file("kept/inner")));
}

TEST_F(TaskFiles, RootRemovesNothingForAUserFromTheFolderOfAnother) {
  if (::geteuid() != 0) GTEST_SKIP() << "needs root";
  fs::create_directories(file("tree/foreign/content"));
  ASSERT_EQ(::chown(file("tree").c_str(), 65534, 65534), 0);
  remove_tree(AT_FDCWD, file("tree"), 65534);
  EXPECT_TRUE(exists(file("tree/foreign/content")));
}

TEST_F(TaskFiles, ACacheEntryIsWholeOrAbsentAndStaysWhileInUse) {
  const auto use = [&](bool works) {
    return use_cached_image(
        file(""), "image", [] {},
        [&](const std::string& draft, const Fd&) -> Expected<> {
          EXPECT_THAT(list_folder(draft), IsEmpty());
          fs::create_directories(draft + "/entry/content");
          return works ? Expected<>() : fail("cut off");
        });
  };
  const auto evict = [&](std::chrono::milliseconds unused_for) {
    evict_images(*open_subfolder(AT_FDCWD, file("")), unused_for);
    return list_folder(file(""));
  };
  EXPECT_EQ(use(false).error().message, "cut off");
  EXPECT_THAT(list_folder(file("")), IsEmpty());
  fs::create_directories(file("image.draft/entry/of-a-killed-pull"));
  fs::create_directories(file("other.draft/entry"));
  {
    const auto held = use(true);
    ASSERT_TRUE(held);
    EXPECT_THAT(list_folder(held->path), ElementsAre("content"));
    EXPECT_TRUE(use(false));
    EXPECT_THAT(evict(0ms), ElementsAre("image"));
  }
  EXPECT_THAT(evict(1h), ElementsAre("image"));
  EXPECT_THAT(evict(0ms), IsEmpty());
}

TEST_F(TaskFiles, OnlyTheLastWholeLineNearTheStartOfAStatusFileCounts) {
  std::ofstream(file("status")) << format(ImageStatus{ImageStatus::Stage::note, "a\nfailed b"})
                                << "nonsense\nfailed unfini" << std::string(1 << 20, 'x') << '\n';
  const auto status = read_image_status(file("status")).value_or(ImageStatus());
  EXPECT_EQ(status.stage, ImageStatus::Stage::note);
  EXPECT_EQ(status.text, "a failed b");
  ASSERT_EQ(::mkfifo(file("fifo").c_str(), 0600), 0);
  EXPECT_FALSE(read_image_status(file("fifo")));
}

}  // namespace
}  // namespace berth::test
