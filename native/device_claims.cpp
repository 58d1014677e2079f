#include "native/device_claims.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <climits>

namespace berth::native {
namespace {

/// These locks belong to the open file, so children share them, and they change type atomically.
bool lock(const Fd& file, short type) {
  struct flock whole {};
  whole.l_type = type;
  return ::fcntl(file.get(), F_OFD_SETLK, &whole) == 0;
}

/// The folder is open to all users, so nothing but a plain file with a single name will do.
Result<Fd> open_claim(const std::string& path) {
  constexpr int kFlags = O_RDWR | O_NOFOLLOW | O_NONBLOCK;
  auto file = open_file(path, kFlags | O_CREAT | O_EXCL, 0666);
  if (file) ::fchmod(file->get(), 0666);
  if (!file && errno == EEXIST) file = open_file(path, kFlags);
  struct stat info {};
  if (file && (::fstat(file->get(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_nlink != 1)) {
    return cannot("use", path, EINVAL);
  }
  return file;
}

}  // namespace

Result<> DeviceClaims::claim(const DeviceNumber& number) {
  if (held_.contains(number)) return {};
  const auto path = fmt::format("{}/berth-device-{}{}-{}", folder_, number.block ? 'b' : 'c',
                                number.major_number, number.minor_number);
  auto file = open_claim(path);
  if (!file) return tl::unexpected(file.error());
  if (lock(*file, F_WRLCK) &&
      (::ftruncate(file->get(), 0) != 0 || !write_all(file->get(), instance_ + ' ' + state_dir_))) {
    return cannot("write", path);
  }
  ::lseek(file->get(), 0, SEEK_SET);
  const bool locked = lock(*file, F_RDLCK);
  const std::string holder = read_all(file->get(), PATH_MAX).value_or("");
  if (!locked || !holder.starts_with(instance_ + ' ')) {
    return fail(fmt::format("another Berth node on this host has claimed it (state folder {})",
                            holder.substr(holder.find(' ') + 1)));
  }
  held_.emplace(number, std::move(*file));
  return {};
}

std::vector<int> DeviceClaims::descriptors(const std::set<DeviceNumber>& numbers) const {
  std::vector<int> found;
  for (const auto& number : numbers) {
    if (const auto claim = held_.find(number); claim != held_.end())
      found.push_back(claim->second.get());
  }
  return found;
}

}  // namespace berth::native
