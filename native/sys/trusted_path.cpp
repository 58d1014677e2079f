#include "native/sys/trusted_path.hpp"

#include <sys/stat.h>

#include <deque>
#include <filesystem>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

namespace fs = std::filesystem;

/// The kernel's own limit for one path.
constexpr int kMaxLinks = 40;

bool is_shared(const struct stat& info) {
  return (info.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

bool is_shared(const fs::path& path) {
  struct stat info {};
  return ::stat(path.c_str(), &info) == 0 && is_shared(info);
}

}  // namespace

std::optional<std::string> changeable_by_others(const std::string& path) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(path, ignored);
  std::deque<fs::path> left(whole.begin(), whole.end());
  fs::path reached;
  for (int links = 0; !left.empty();) {
    const fs::path name = std::move(left.front());
    left.pop_front();
    if (name.empty() || name == ".") continue;
    fs::path next = name == ".." ? reached.parent_path() : reached / name;
    struct stat info {};
    if (::lstat(next.c_str(), &info) != 0) return std::nullopt;
    if (S_ISLNK(info.st_mode)) {
      // A link's owner can replace it only in a folder that it may write to.
      if ((info.st_uid != 0 && is_shared(reached)) || ++links > kMaxLinks) return next;
      const fs::path target = read_link(next);
      left.insert(left.begin(), target.begin(), target.end());
      continue;
    }
    if (info.st_uid != 0 || (is_shared(info) && (info.st_mode & S_ISVTX) == 0)) return next;
    reached = next;
  }
  if (is_shared(reached)) return reached;
  return std::nullopt;
}

}  // namespace berth::native
