#pragma once

// What a node and berth-image exchange. The node starts `berth-image FOLDER COMMAND...` as the job,
// with the task's folder (see task_folders.hpp). Each variable of the job has kJobVariablePrefix
// before its name, so that it neither acts outside the image nor is left on disk.
//
// berth-image appends lines to the status file, and the last one counts:
//   "digest TEXT"  what the image's tag stands for; this line counts wherever it is
//   "note TEXT"    what it is doing
//   "running"      the command has started
//   "failed TEXT"  why it has not; the exit code is then 125, 126 or 127

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "native/sys/files.hpp"

namespace berth::native {

inline constexpr const char* kImageProgram = "berth-image";
inline constexpr std::string_view kJobVariablePrefix = "JOB_";
inline constexpr const char* kImageSpecFile = "spec";
inline constexpr const char* kImageStatusFile = "status";
inline constexpr const char* kImageMountPoint = "mount";
inline constexpr const char* kImageLayer = "image";
inline constexpr const char* kImageChanges = "changes";
/// The time of the files that berth-image itself adds to the image, which are no results.
inline constexpr std::int64_t kFurnishedTime = 86'399;

struct ImageMount {
  std::string source;
  std::string target;
  bool writable = false;
  bool optional = false;  ///< With no source it is created if writable, and else left out.
};

struct ImageDevice {
  std::string id;
  std::string plugin;
  std::vector<std::string> paths;
  std::vector<std::string> shared_paths;  ///< Other devices need these files too.
};

struct ImageSpec {
  std::string image;
  /// The tag stands for this in the job. If it is empty, the registry is asked.
  std::string digest;
  std::string cache;      ///< This is the user's own image cache.
  std::string tool_path;  ///< It has the form of PATH.
  std::string working_dir;
  std::string checkpoint_dir;
  std::vector<ImageMount> mounts;
  std::vector<ImageDevice> devices;  ///< The task's own, and then those of its peers.
  std::vector<std::string> cdi_dirs;
  /// The folder that becomes /dev/shm. If it is empty, the task gets a tmpfs of its own.
  std::string shared_memory = "/dev/shm";
};

/// Whether it is "sha256:" and 64 digits.
bool is_digest(std::string_view text);

std::string format(const ImageSpec& spec);
std::optional<ImageSpec> parse_image_spec(std::string_view text);

struct ImageStatus {
  enum class Stage : std::uint8_t { note, running, failed };

  Stage stage = Stage::note;
  std::string text;
  std::string digest;
};

std::string format(const ImageStatus& status);

/// The file is the user's to write, so this reads little of it, and the text may be anything.
/// Returns nothing if there is no such plain file.
std::optional<ImageStatus> read_image_status(const std::string& path);

/// The first executable file of that name in a list of folders such as PATH, or an empty text.
std::string find_program(const std::string& name, std::string_view folders);

/// Whether the tools are there, crun and the kernel are new enough, and the kernel's settings allow
/// what they do. It starts no container.
Expected<> check_image_support(std::string_view tool_path);

}  // namespace berth::native
