#include "core/node/disk_filler.hpp"

#include <gmock/gmock.h>

namespace berth::test {
namespace {

using core::DiskFiller;
using Cut = DiskFiller::Cut;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Pair;

/// A stand-in for a disk, with sizes in MiB.
class DiskFilling : public ::testing::Test {
 protected:
  void begin_with(std::int64_t free) {
    free_ = free * kMiB;
    look();
  }

  DiskFiller::File& grow(const std::string& container, const std::string& path, std::int64_t by) {
    tasks_[container].container = container;
    auto& files = tasks_[container].files;
    auto file = std::ranges::find(files, path, &DiskFiller::File::path);
    if (file == files.end()) {
      file = files.insert(file, {.path = path, .inode = ++inodes_});
      if (tells_births_) file->born_ms = now_ + 1000;
    }
    file->disk_bytes = file->size += by * kMiB;
    free_ -= by * kMiB;
    return *file;
  }

  void write_elsewhere(std::int64_t size) { free_ -= size * kMiB; }

  DiskFiller::Verdict look() {
    return filler_.look(now_ += 2000, free_, [this] {
      ++measured_;
      std::vector<DiskFiller::Task> tasks;
      tasks.reserve(tasks_.size());
      for (const auto& [name, task] : tasks_) tasks.push_back(task);
      return tasks;
    });
  }

  void idle(int looks) {
    for (int i = 0; i < looks; ++i) EXPECT_THAT(look(), IsEmpty());
  }

  DiskFiller filler_;
  std::map<std::string, DiskFiller::Task> tasks_;
  std::int64_t now_ = 0;
  std::int64_t free_ = 0;
  std::uint64_t inodes_ = 0;
  int measured_ = 0;
  bool tells_births_ = true;
};

TEST_F(DiskFilling, NothingIsMeasuredWhileThereIsRoomOrNothingChanges) {
  begin_with(50'000);
  grow("a", "model", 500);
  idle(3);
  EXPECT_EQ(measured_, 0);
  write_elsewhere(49'000);
  idle(3);
  EXPECT_EQ(measured_, 1);
}

TEST_F(DiskFilling, AnEarlierFileIsNotBlamedForWhatOthersWrite) {
  begin_with(125);
  grow("a", "results.db", 55);
  idle(10);
  for (const int size : {10, 20, 40}) {
    grow("a", "results.db", 0).disk_bytes += 4096;
    write_elsewhere(size);
    idle(10);
  }
}

TEST_F(DiskFilling, OnlyTheGrowthIsTakenBack) {
  begin_with(200);
  grow("a", "model", 50);
  grow("a", "log", 60);
  idle(1);
  grow("a", "log", 50);
  grow("a", "dump", 39);
  grow("a", "note", 1);
  EXPECT_THAT(look(), ElementsAre(Pair("a", ElementsAre(Cut{"log", 60 * kMiB}, Cut{"dump"}))));
}

TEST_F(DiskFilling, TemporaryFilesGoFirstAndNoMoreThanIsNeeded) {
  begin_with(300);
  grow("a", "model", 200);
  grow("a", "/tmp/scratch", 100).is_result = false;
  EXPECT_THAT(look(), ElementsAre(Pair("a", ElementsAre(Cut{"/tmp/scratch"}))));
}

TEST_F(DiskFilling, ManySmallTasksAreJudgedTogetherAndAnotherUserIsSpared) {
  begin_with(130);
  for (int task = 0; task < 10; ++task) grow(std::to_string(task), "part", 10);
  grow("other", "model", 25);
  tasks_["other"].user = 7;
  EXPECT_THAT(look(),
              ElementsAre(Key("0"), Key("1"), Key("2"), Key("3"), Key("4"), Key("5"), Key("6")));
}

TEST_F(DiskFilling, ASlowFillerIsCaughtInTheReserve) {
  begin_with(100);
  DiskFiller::Verdict verdict;
  while (verdict.empty() && free_ > 0) {
    idle(10);
    grow("a", "log", 1);
    verdict = look();
  }
  EXPECT_THAT(verdict, ElementsAre(Pair("a", ElementsAre(Cut{"log", 35 * kMiB}))));
  EXPECT_EQ(free_, 49 * kMiB);
}

TEST_F(DiskFilling, AfterASuddenDropOnlyNewFilesCount) {
  begin_with(50'000);
  grow("old", "model", 1000);
  idle(1);
  grow("new", "huge", 49'000);
  EXPECT_THAT(look(), ElementsAre(Pair("new", ElementsAre(Cut{"huge"}))));
}

TEST_F(DiskFilling, RenamingAndReplacingAreNoGrowth) {
  for (const bool tells_births : {true, false}) {
    tells_births_ = tells_births;
    tasks_.clear();
    begin_with(200);
    grow("renames", "draft", 50);
    grow("replaces", "first", 50);
    idle(1);
    grow("renames", "draft", 0).path = "final";
    grow("replaces", "first", -50);
    grow("replaces", "second", 50);
    write_elsewhere(40);
    idle(1);
    grow("fills", "dump", 30);
    EXPECT_THAT(look(), ElementsAre(Key("fills")));
  }
}

}  // namespace
}  // namespace berth::test
