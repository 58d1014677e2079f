#include "native/sys/trees.hpp"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdio>

#include "native/sys/process.hpp"

namespace berth::native {
namespace {

/// Gives the owner its rights back. Root skips this, since it needs none and must not follow a
/// link.
void unprotect(int parent, const std::string& name) {
  if (::geteuid() != 0) ::fchmodat(parent, name.c_str(), 0700, 0);
}

/// Returns whether the name is gone.
bool remove_unless_folder(int parent, const std::string& name) {
  return ::unlinkat(parent, name.c_str(), 0) == 0 || errno != EISDIR;
}

Fd enter(int parent, const std::string& name, uid_t owner) {
  unprotect(parent, name);
  open_how how{.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
               .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  Fd folder(static_cast<int>(::syscall(SYS_openat2, parent, name.c_str(), &how, sizeof how)));
  struct stat info {};
  if (!folder || ::fstat(folder.get(), &info) != 0 || (owner != 0 && info.st_uid != owner))
    return {};
  return folder;
}

}  // namespace

Expected<Fd> open_subfolder(int parent, const std::string& name) {
  return open_file(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, parent);
}

std::vector<std::string> names_in(const Fd& folder) {
  return list_folder(".", false, folder.get());
}

void remove_tree(int parent, const std::string& name, uid_t owner) {
  if (remove_unless_folder(parent, name)) return;
  const Fd top = enter(parent, name, owner);
  if (!top) return;
  // Folders are moved up to the top, so that depth costs neither stack nor descriptors.
  auto left = names_in(top);
  while (!left.empty()) {
    const std::string next = std::move(left.back());
    left.pop_back();
    if (remove_unless_folder(top.get(), next)) continue;
    const Fd folder = enter(top.get(), next, owner);
    if (!folder) continue;
    for (const auto& child : names_in(folder)) {
      if (remove_unless_folder(folder.get(), child)) continue;
      unprotect(folder.get(), child);
      std::string moved = random_hex(8);
      if (::renameat(folder.get(), child.c_str(), top.get(), moved.c_str()) == 0)
        left.push_back(std::move(moved));
    }
    ::unlinkat(top.get(), next.c_str(), AT_REMOVEDIR);
  }
  ::unlinkat(parent, name.c_str(), AT_REMOVEDIR);
}

}  // namespace berth::native
