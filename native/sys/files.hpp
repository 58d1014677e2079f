#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fd.hpp"
#include "native/sys/errors.hpp"

namespace berth::native {

struct Pipe {
  Fd read;
  Fd write;
};

Expected<Pipe> make_pipe();

// Relative paths start at `folder`. After a failure errno still tells the cause.

Expected<Fd> open_file(const std::string& path, int flags, mode_t mode = 0, int folder = AT_FDCWD);

/// Up to `limit` bytes from the current position.
Expected<std::string> read_all(int fd, std::size_t limit = std::string::npos);
inline bool exists(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

Expected<std::string> read_file(const std::string& path, int folder = AT_FDCWD);

bool write_all(int fd, std::string_view bytes);

/// One write to a file that exists, such as a cgroup's.
Expected<> write_setting(const std::string& path, std::string_view text);

enum class Sync : bool { no, yes };

/// Gives `name` in `folder` this content through a rename, so that a reader sees all or nothing.
Expected<> replace_file(int folder, const std::string& name, std::string_view content, Sync sync,
                        mode_t mode = 0600);

/// Where a symbolic link leads. Empty if it cannot be read.
std::string read_link(const std::string& path, int folder = AT_FDCWD);

/// The names in a folder; none if it cannot be read.
std::vector<std::string> list_folder(const std::string& path, bool only_folders = false,
                                     int parent = AT_FDCWD);

inline std::string join(std::string folder, std::string_view name) {
  return folder.append("/").append(name);
}

/// The non-empty pieces of `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace berth::native
