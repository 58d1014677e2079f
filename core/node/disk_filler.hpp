#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/amounts.hpp"

namespace berth::core {

/// Decides which tasks, if any, are using up the room on the disk of the tasks' folders, and what
/// is taken from them. Only what their files have grown by since an earlier look counts.
class DiskFiller {
 public:
  /// Below this much free room, jobs' output waits.
  static constexpr std::int64_t kReserve = 64 * kMiB;

  struct File {
    std::string path;
    std::uint64_t inode = 0;
    std::int64_t size = 0;
    std::int64_t disk_bytes = 0;
    std::optional<std::int64_t> born_ms;  ///< Unset where the file system does not tell.
    bool is_result = true;
  };

  struct Task {
    std::string container;
    std::uint64_t job = 0;
    std::uint32_t user = 0;
    std::vector<File> files;
  };

  struct Cut {
    std::string path;
    std::optional<std::int64_t> size;  ///< What it is shortened to. Unset: it is new, and goes.

    bool operator==(const Cut&) const = default;
  };

  /// The tasks to stop, by container, and what becomes of their files.
  using Verdict = std::map<std::string, std::vector<Cut>>;

  /// Calls `measure` only while the disk is getting low.
  Verdict look(std::int64_t wall_ms, std::int64_t free,
               const std::function<std::vector<Task>()>& measure);

 private:
  struct Extent {
    std::int64_t size = 0;
    std::int64_t disk_bytes = 0;
  };

  struct Folder {
    std::map<std::string, Extent> files;
    std::set<std::uint64_t> inodes;
  };

  /// The disk as one look found it.
  struct Sample {
    std::int64_t taken_ms = 0;
    std::int64_t held_until_ms = 0;  ///< The last look that found about as much room.
    std::int64_t free = 0;
    std::optional<std::map<std::string, Folder>> folders;  ///< By container, if it measured.
  };

  struct Growth;

  [[nodiscard]] const Sample* baseline(std::int64_t wall_ms, std::int64_t free) const;
  void remember(Sample sample);
  static Growth growth_of(const Task& task, const Sample& before);
  static Verdict judge(const std::vector<Task>& tasks, const Sample& before, std::int64_t free);

  std::deque<Sample> samples_;  // Each has less room than the one before it.
};

}  // namespace berth::core
