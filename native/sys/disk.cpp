#include "native/sys/disk.hpp"

#include <sys/statvfs.h>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

constexpr fsfilcnt_t kSpareInodes = 64;

}  // namespace

bool has_room(const std::string& folder, std::uint64_t bytes) {
  struct statvfs disk {};
  // A total of 0 is how a file system says that it has no such limit.
  return ::statvfs(folder.c_str(), &disk) != 0 ||
         ((disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= bytes) &&
          (disk.f_files == 0 || disk.f_favail >= kSpareInodes));
}

std::int64_t free_bytes(const std::string& folder) {
  struct statvfs disk {};
  if (::statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return INT64_MAX;
  return static_cast<std::int64_t>(disk.f_bavail * disk.f_frsize);
}

bool can_allocate(const std::string& folder, std::uint64_t bytes) {
  const std::string path = join(folder, ".room");
  const auto file = open_file(path, O_WRONLY | O_CREAT | O_NOFOLLOW, 0600);
  ::unlink(path.c_str());
  return file && ::posix_fallocate(file->get(), 0, static_cast<off_t>(bytes)) == 0;
}

}  // namespace berth::native
