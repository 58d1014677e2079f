#pragma once

// The files that a task has written into its own folder or its image; see task_folders.hpp. The
// node reads them with the rights of the task's user, and follows no link.

#include <cstdint>
#include <string>
#include <vector>

#include "native/files.hpp"

namespace berth::native {

/// Where a task's changes to its image are, among its results.
inline constexpr std::string_view kImageResults = "@image/";

struct TaskFile {
  std::string path;  ///< In the working folder, or below kImageResults.
  std::int64_t size = 0;
  std::int64_t disk_bytes = 0;
  mode_t mode = 0;
  std::int64_t modified_ms = 0;
  std::string link;
  /// False for a staged file that is unchanged, a temporary file or a cache.
  bool is_result = true;
};

/// Records which files are staged, so that changes to them can be told later.
Result<> note_staged_files(const std::string& task_folder, std::int64_t modified_s,
                           const std::vector<std::string>& paths);

/// In the order of their paths. It stops once it has `most`, or has looked at many times as many.
Result<std::vector<TaskFile>> list_results(const std::string& task_folder,
                                           std::size_t most = SIZE_MAX);

/// For a task that has ended: at least 1 unless it is certain that there are none, and at most
/// 10,000.
std::uint64_t count_results(const std::string& task_folder);

/// Results and all the rest, as far as they can be read.
std::vector<TaskFile> list_all_files(const std::string& task_folder);

Result<std::string> read_result(const std::string& task_folder, const std::string& path,
                                std::uint64_t offset, std::size_t limit);

void remove_task_file(const std::string& task_folder, const std::string& path);

/// Removes all that is no result, and returns the room that the results take.
std::uint64_t prune_to_results(const std::string& task_folder);

}  // namespace berth::native
