#include "native/container/spare_folders.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

namespace berth::native {
namespace {

constexpr std::size_t kMaxSpares = 64;
/// As `replace_file` names its drafts.
constexpr const char* kDraftSuffix = ".new";

}  // namespace

SpareFolders::SpareFolders(const std::string& state_dir, ContainerFolders folders)
    : path_(join(state_dir, "spare")), folders_(std::move(folders)) {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  ::mkdir(path_.c_str(), 0700);
}

bool SpareFolders::keep(const std::string& container) {
  const std::string used = folders_.path_of(container);
  const auto folder = open_file(used, O_RDONLY | O_DIRECTORY);
  if (!folder || spares_.size() >= kMaxSpares) return false;
  const auto has = [&](const char* name) { return ::faccessat(folder->get(), name, F_OK, 0) == 0; };
  // The FIFOs' owner could still have one open, so they go to no other user.
  struct stat pipe {};
  if (has(kStdoutFile) || has(kStderrFile) || has(kSessionFolder) || has(kShortOfMemoryFile) ||
      has(kShortOfSharedMemoryFile) || has(kShortOfProcessesFile) ||
      ::fstatat(folder->get(), (std::string(kStdoutFile) + kPipeSuffix).c_str(), &pipe, 0) != 0) {
    return false;
  }
  Spare spare{join(path_, std::to_string(++last_name_)), pipe.st_uid};
  if (::rename(used.c_str(), spare.path.c_str()) != 0) return false;
  const auto make_draft = [&](const std::string& name) {
    return ::renameat(folder->get(), name.c_str(), folder->get(), (name + kDraftSuffix).c_str()) ==
           0;
  };
  // Both files become the drafts of the next container's. Should a power cut bring their old
  // content back, the container that they name gives it away. An exit file with no manifest names
  // none.
  if (!make_draft(kManifestFile) || !make_draft(kExitFile)) ::unlinkat(folder->get(), kExitFile, 0);
  if (!has(kManifestFile) && !has(kExitFile)) spares_.push_back(std::move(spare));
  return true;
}

void SpareFolders::provide(const std::string& container, uid_t uid) {
  const auto spare = std::ranges::find(spares_, uid, &Spare::uid);
  if (spare != spares_.end() &&
      ::renameat2(AT_FDCWD, spare->path.c_str(), AT_FDCWD, folders_.path_of(container).c_str(),
                  RENAME_NOREPLACE) == 0) {
    spares_.erase(spare);
  }
}

}  // namespace berth::native
