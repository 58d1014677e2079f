#include "native/sys/files.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <memory>

namespace berth::native {

Expected<Pipe> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return cannot("make", "a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Expected<Fd> open_file(const std::string& path, int flags, mode_t mode, int folder) {
  Fd fd(::openat(folder, path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return cannot("open", path);
  return fd;
}

Expected<std::string> read_all(int fd, std::size_t limit) {
  std::string bytes;
  std::array<char, 16384> buffer;
  while (bytes.size() < limit) {
    const ssize_t got = ::read(fd, buffer.data(), std::min(buffer.size(), limit - bytes.size()));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return cannot("read", "it");
    if (got > 0) bytes.append(buffer.data(), static_cast<std::size_t>(got));
  }
  return bytes;
}

Expected<std::string> read_file(const std::string& path, int folder) {
  const auto fd = open_file(path, O_RDONLY, 0, folder);
  if (!fd) return tl::unexpected(fd.error());
  auto bytes = read_all(fd->get());
  if (!bytes) return cannot("read", path);
  return bytes;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

Expected<> write_setting(const std::string& path, std::string_view text) {
  const auto fd = open_file(path, O_WRONLY);
  if (!fd) return tl::unexpected(fd.error());
  if (!write_all(fd->get(), text)) return cannot("write to", path);
  return {};
}

Expected<> replace_file(int folder, const std::string& name, std::string_view content, Sync sync,
                        mode_t mode) {
  const std::string draft = name + ".new";
  const auto fd = open_file(draft, O_WRONLY | O_CREAT | O_NOFOLLOW, mode, folder);
  if (!fd) return tl::unexpected(fd.error());
  // An old draft is cut to size afterwards: emptying it first would make ext4 flush the file.
  const bool done = write_all(fd->get(), content) &&
                    ::ftruncate(fd->get(), std::ssize(content)) == 0 &&
                    (sync == Sync::no || ::fsync(fd->get()) == 0) &&
                    ::renameat(folder, draft.c_str(), folder, name.c_str()) == 0 &&
                    (sync == Sync::no || ::fsync(folder) == 0);
  if (!done) return cannot("write", name);
  return {};
}

std::string read_link(const std::string& path, int folder) {
  std::array<char, PATH_MAX> target;
  const ssize_t length = ::readlinkat(folder, path.c_str(), target.data(), target.size());
  return {target.data(), static_cast<std::size_t>(std::max<ssize_t>(0, length))};
}

std::vector<std::string> list_folder(const std::string& path, bool only_folders, int parent) {
  std::vector<std::string> names;
  Fd opened(::openat(parent, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::fdopendir(opened.get()), ::closedir);
  if (folder) opened.release();
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != ".." && (!only_folders || entry->d_type == DT_DIR)) {
      names.emplace_back(name);
    }
  }
  return names;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const auto end = std::min(text.find(separator), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

}  // namespace berth::native
