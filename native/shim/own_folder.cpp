#include "native/shim/own_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include "native/container/control_socket.hpp"

namespace berth::native {

bool keep_own_folder(const Manifest& manifest) {
  if (::faccessat(kFolderFd, kControlSocket, F_OK, 0) == 0) return true;

  if (struct stat info{}; ::fstat(kFolderFd, &info) == 0 && info.st_nlink == 0) {
    // The kernel shows the former path, with a remark after the folder's name.
    std::string parent = read_link("/proc/self/fd/" + std::to_string(kFolderFd));
    parent.resize(std::min(parent.size(), parent.rfind('/')));
    const std::string path = join(parent, manifest.container);
    if (::mkdir(parent.c_str(), 0700) != 0 && errno == ENOENT) return false;
    ::mkdir(path.c_str(), 0700);
    const auto folder = open_file(path, O_RDONLY | O_DIRECTORY);
    if (!folder || ::flock(folder->get(), LOCK_EX | LOCK_NB) != 0) return true;
    ::dup3(folder->get(), kFolderFd, O_CLOEXEC);
    replace_file(kFolderFd, kManifestFile, format(manifest), Sync::no);
  }
  if (const auto listener = listen_in(kFolderFd)) ::dup3(listener->get(), kControlFd, O_CLOEXEC);
  return true;
}

}  // namespace berth::native
