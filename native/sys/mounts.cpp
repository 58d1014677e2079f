#include "native/sys/mounts.hpp"

#include <linux/nsfs.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

constexpr const char* kMountTable = "/proc/thread-self/mountinfo";

/// The kernel writes a space, a tab, a newline and a backslash as three octal digits.
std::string unescape_path(std::string_view text) {
  std::string path;
  while (!text.empty()) {
    const bool escaped = text.front() == '\\' && text.size() >= 4;
    path += escaped ? static_cast<char>(std::stoi(std::string(text.substr(1, 3)), nullptr, 8))
                    : text.front();
    text.remove_prefix(escaped ? 4 : 1);
  }
  return path;
}

}  // namespace

std::vector<MountEntry> list_mounts() {
  std::vector<MountEntry> mounts;
  const std::string table = read_file(kMountTable).value_or("");
  for (const auto line : split(table, '\n')) {
    // ID PARENT MAJOR:MINOR ROOT POINT OPTIONS TAGS... - TYPE [SOURCE] OPTIONS
    const auto words = split(line, ' ');
    if (words.size() < 9) continue;
    const auto dash = std::find(words.begin() + 6, words.end() - 2, "-");
    const auto number = [&](std::size_t from, std::size_t count) {
      return static_cast<unsigned>(to_number(words[2].substr(from, count)).value_or(0));
    };
    const auto colon = words[2].find(':');
    mounts.push_back({.id = std::string(words[0]),
                      .parent = std::string(words[1]),
                      .device = makedev(number(0, colon), number(colon + 1, line.size())),
                      .root = unescape_path(words[3]),
                      .point = unescape_path(words[4]),
                      .type = std::string(dash[1]),
                      .options = std::string(words.back()),
                      .shared = std::any_of(words.begin() + 6, dash,
                                            [](auto tag) { return tag.starts_with("shared:"); })});
  }
  return mounts;
}

Fd open_mount_table() {
  return open_file(kMountTable, O_RDONLY).value_or(Fd());
}

bool has_changed(const Fd& mount_table) {
  pollfd table{mount_table.get(), POLLPRI, 0};
  return ::poll(&table, 1, 0) != 0;
}

Expected<> with_own_namespaces(const std::function<Expected<>()>& work) try {
  Expected<> outcome;
  std::thread([&] {
    outcome = ::unshare(CLONE_FS) == 0 ? work() : cannot("make", "a namespace");
  }).join();
  return outcome;
} catch (const std::system_error& error) {
  return cannot("start", "a thread", error.code().value());
}

bool has_own_users(const Fd& space) {
  const Fd owner(::ioctl(space.get(), NS_GET_USERNS));
  return read_link("/proc/self/fd/" + std::to_string(owner.get())) !=
         read_link("/proc/self/ns/user");
}

Fd open_plainly(const std::string& path) {
  const open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  return Fd(static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)));
}

dev_t device_of(const Fd& file) {
  struct statx info {};
  ::statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &info);
  return makedev(info.stx_dev_major, info.stx_dev_minor);
}

Fd copy_mount(const Fd& mount) {
  constexpr unsigned kWholeTree = AT_EMPTY_PATH | AT_RECURSIVE;
  Fd copy(::open_tree(mount.get(), "", kWholeTree | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  mount_attr slave{.propagation = MS_SLAVE};
  ::mount_setattr(copy.get(), "", kWholeTree, &slave, sizeof slave);
  return copy;
}

Expected<> attach_mount(const Fd& copy, const Fd& point) {
  constexpr unsigned kBoth = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
  if (::move_mount(copy.get(), "", point.get(), "", kBoth) != 0) return cannot("attach", "a mount");
  return {};
}

Fd open_message_queues() {
  const Fd context(::fsopen("mqueue", FSOPEN_CLOEXEC));
  if (::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) return {};
  return Fd(::fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
}

}  // namespace berth::native
