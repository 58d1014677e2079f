#include "native/container/device_claims.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "native/sys/fields.hpp"
#include "native/sys/trusted_path.hpp"

namespace berth::native {
namespace {

constexpr mode_t kForAll = 0666;
constexpr const char* kClaimed = "another Berth node on this host has claimed it";

/// These locks belong to the open file, so children share them, and they change type atomically.
bool lock(const Fd& file, short type) {
  struct flock whole {};
  whole.l_type = type;
  return ::fcntl(file.get(), F_OFD_SETLK, &whole) == 0;
}

bool is_locked(const Fd& file) {
  struct flock whole {};
  whole.l_type = F_WRLCK;
  return ::fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

/// It does not wait for a dead file server, which a path in /proc may lead to.
bool is_at(const Fd& file, const std::string& path) {
  struct statx open {};
  struct statx named {};
  return ::statx(file.get(), "", AT_EMPTY_PATH, STATX_INO, &open) == 0 &&
         ::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &named) == 0 &&
         open.stx_ino == named.stx_ino && open.stx_dev_major == named.stx_dev_major &&
         open.stx_dev_minor == named.stx_dev_minor;
}

/// The folder may be open to all users, so nothing but a plain file with a single name will do.
Expected<Fd> open_plain(const std::string& path, int flags) {
  auto file = open_file(path, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0600);
  struct stat info {};
  if (file && (::fstat(file->get(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_nlink != 1)) {
    return cannot("use", path, EINVAL);
  }
  return file;
}

/// The folders in /proc of root's other node managers and shims that have the file open.
std::vector<std::string> roots_daemons_with(const Fd& file) {
  std::vector<std::string> found;
  for (const auto& name : list_folder("/proc", true)) {
    if (to_number(name).value_or(::getpid()) == ::getpid()) continue;
    const std::string process = join("/proc", name);
    const std::string program = read_link(process + "/exe");
    const std::string status = program.substr(program.rfind('/') + 1).starts_with("berth-")
                                   ? read_file(process + "/status").value_or("")
                                   : "";
    const auto is_it = [&](const std::string& fd) {
      return is_at(file, join(process + "/fd", fd));
    };
    if (status.find("\nUid:\t0\t0\t") != std::string::npos &&
        std::ranges::any_of(list_folder(process + "/fd"), is_it))
      found.push_back(process);
  }
  return found;
}

}  // namespace

bool DeviceClaims::sign(const Fd& file) const {
  return ::ftruncate(file.get(), 0) == 0 && write_all(file.get(), instance_ + ' ' + state_dir_);
}

Expected<> DeviceClaims::check_signature(const Fd& file) const {
  ::lseek(file.get(), 0, SEEK_SET);
  const std::string holder = read_all(file.get(), PATH_MAX).value_or("");
  if (holder.starts_with(instance_ + ' ')) return {};
  return fail(fmt::format("{} (state folder {})", kClaimed, holder.substr(holder.find(' ') + 1)));
}

Expected<DeviceClaims::Claim> DeviceClaims::take(const std::string& path) const {
  // A sticky folder may refuse O_CREAT on another user's file.
  auto file = open_plain(path, O_RDWR | O_CREAT | O_EXCL);
  if (!file && errno == EEXIST) file = open_plain(path, O_RDWR);
  if (!file) return tl::unexpected(file.error());
  ::fchmod(file->get(), ::geteuid() == 0 ? 0600 : kForAll);
  if (lock(*file, F_WRLCK) && !sign(*file)) return cannot("write", path);
  const bool locked = lock(*file, F_RDLCK);
  return check_signature(*file).and_then([&]() -> Expected<Claim> {
    if (!locked) return fail(kClaimed);
    return Claim{path, std::move(*file)};
  });
}

/// Root writes only to a file that it has just made. If the notice cannot be written, users' nodes
/// merely miss a warning, so that is no error.
Fd DeviceClaims::replace_notice(const std::string& path) const {
  std::string draft = path + ".XXXXXX";
  Fd notice(::mkostemp(draft.data(), O_CLOEXEC));
  if (!notice) return notice;
  if (sign(notice) && lock(notice, F_RDLCK) && ::fchmod(notice.get(), kForAll) == 0 &&
      ::rename(draft.c_str(), path.c_str()) == 0)
    return notice;
  ::unlink(draft.c_str());
  return {};
}

/// A node or a job of an earlier release holds this file and no other. Any user can lock it and
/// change its text, so the kernel is asked who has it.
Expected<Fd> DeviceClaims::post_notice(const std::string& path) const {
  auto present = open_plain(path, O_RDONLY);
  const auto holders =
      present && is_locked(*present) ? roots_daemons_with(*present) : std::vector<std::string>();
  if (holders.empty()) return replace_notice(path);
  const auto is_own_shim = [&](const std::string& process) {
    return read_file(process + "/cgroup").value_or("").find("/berth-" + instance_ + '/') !=
           std::string::npos;
  };
  if (std::ranges::none_of(holders, is_own_shim)) {
    if (auto ours = check_signature(*present); !ours) return tl::unexpected(ours.error());
  }
  lock(*present, F_RDLCK);
  return present;
}

Expected<> DeviceClaims::claim(const DeviceNumber& number) {
  if (const auto held = held_.find(number); held != held_.end()) {
    if (is_at(held->second.file, held->second.path)) return {};
    held_.erase(held);
  }
  const auto name = fmt::format("berth-device-{}{}-{}", number.block ? 'b' : 'c',
                                number.major_number, number.minor_number);
  const bool apart = ::geteuid() == 0 && changeable_by_others(folder_);
  if (apart && ::mkdir(roots_folder_.c_str(), 0700) != 0 && errno != EEXIST)
    return cannot("create", roots_folder_);
  return take(join(apart ? roots_folder_ : folder_, name)).and_then([&](Claim taken) {
    return (apart ? post_notice(join(folder_, name)) : Fd()).map([&](Fd notice) {
      taken.notice = std::move(notice);
      held_.emplace(number, std::move(taken));
    });
  });
}

std::vector<int> DeviceClaims::descriptors(const std::set<DeviceNumber>& numbers) const {
  std::vector<int> found;
  for (const auto part : {&Claim::file, &Claim::notice}) {
    for (const auto& [number, claim] : held_) {
      if (numbers.contains(number) && claim.*part) found.push_back((claim.*part).get());
    }
  }
  return found;
}

}  // namespace berth::native
