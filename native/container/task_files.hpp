#pragma once

// The files that a task has written into its own folder or its image; see task_folders.hpp. The
// node reads them with the rights of the task's user, and follows no link.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "native/sys/files.hpp"

namespace berth::native {

/// Where a task's changes to its image are, among its results.
inline constexpr std::string_view kImageResults = "@image/";

struct TaskFile {
  std::string path;  ///< It is relative to the working folder, or starts with kImageResults.
  std::int64_t size = 0;
  std::int64_t disk_bytes = 0;
  mode_t mode = 0;
  std::int64_t modified_ms = 0;
  std::string link;
  /// False for a staged file that is unchanged, a temporary file or a cache.
  bool is_result = true;
  bool in_image = false;  ///< The working folder too may have a folder named like kImageResults.
  std::string problem;    ///< Unless it is empty, it says why this cannot be read.
  uid_t owner = 0;        ///< The task's user.
  std::uint64_t inode = 0;
  std::optional<std::int64_t> born_ms;
};

/// Records which files are staged, so that changes to them can be told later.
Expected<> note_staged_files(const std::string& task_folder, std::int64_t modified_s,
                             const std::vector<std::string>& paths);

/// Lists the task's results in the order of their paths. It stops once it has `most`, or has looked
/// at many times as many. What cannot be read is among them, with its problem.
Expected<std::vector<TaskFile>> list_results(const std::string& task_folder,
                                             std::size_t most = SIZE_MAX);

/// Counts the results of a task that has ended, up to 10,000. The count is at least 1 unless it is
/// certain that there are none.
std::uint64_t count_results(const std::string& task_folder);

/// Returns once the results, and the folders that lead to them, would survive a power cut.
Expected<> sync_results(const std::string& task_folder);

/// Lists the results and all other files, as far as they can be read. The paths are only for
/// `cut_task_file`.
std::vector<TaskFile> list_all_files(const std::string& task_folder);

Expected<std::string> read_result(const std::string& task_folder, const TaskFile& file,
                                  std::uint64_t offset, std::size_t limit);

/// Shortens the file to `size`, or removes it if there is none. Its room is free at once, even
/// while the task has it open.
void cut_task_file(const std::string& task_folder, const std::string& path,
                   std::optional<std::int64_t> size);

/// Removes all that is no result, and returns the room that the results take.
std::uint64_t prune_to_results(const std::string& task_folder);

}  // namespace berth::native
