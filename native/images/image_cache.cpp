#include "native/images/image_cache.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <cstdio>

#include "native/sys/process.hpp"
#include "native/sys/trees.hpp"

namespace berth::native {
namespace {

constexpr const char* kDraftSuffix = ".draft";

/// Opens and locks the folder. It returns none, with errno at ENOENT, also if the folder was
/// removed or replaced during the wait.
Fd lock_folder(int parent, const std::string& name, int operation) {
  auto folder = open_subfolder(parent, name);
  if (!folder || ::flock(folder->get(), operation) != 0) return {};
  struct stat held {};
  struct stat named {};
  if (::fstat(folder->get(), &held) == 0 &&
      ::fstatat(parent, name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
      held.st_ino == named.st_ino) {
    return std::move(*folder);
  }
  errno = ENOENT;
  return {};
}

Expected<> fill_and_publish(const std::string& entry, const Fd& lock, const FillEntry& fill) {
  if (exists(entry)) return {};
  for (const auto& debris : names_in(lock)) remove_tree(lock.get(), debris, ::geteuid());
  return fill(entry + kDraftSuffix, lock).and_then([&]() -> Expected<> {
    if (::syncfs(lock.get()) != 0 || ::utimensat(lock.get(), "entry", nullptr, 0) != 0 ||
        ::renameat(lock.get(), "entry", AT_FDCWD, entry.c_str()) != 0) {
      return cannot("store", entry);
    }
    return {};
  });
}

}  // namespace

Expected<CachedImage> use_cached_image(const std::string& cache, const std::string& name,
                                       const std::function<void()>& on_missing,
                                       const FillEntry& fill) {
  const auto folder = open_subfolder(AT_FDCWD, cache);
  if (!folder) return tl::unexpected(folder.error());
  const std::string entry = join(cache, name);
  const std::string draft = name + kDraftSuffix;
  for (bool first = true;; first = false) {
    if (CachedImage image{entry, lock_folder(folder->get(), name, LOCK_SH)}; image.lock) {
      mark_used(image);
      return image;
    }
    if (errno != ENOENT) return cannot("lock", entry);
    if (first) on_missing();
    if (::mkdirat(folder->get(), draft.c_str(), 0700) != 0 && errno != EEXIST)
      return cannot("create", join(cache, draft));
    const Fd lock = lock_folder(folder->get(), draft, LOCK_EX);
    if (!lock && errno != ENOENT) return cannot("lock", join(cache, draft));
    if (!lock) continue;
    const auto filled = fill_and_publish(entry, lock, fill);
    remove_tree(folder->get(), draft, ::geteuid());
    if (!filled) return tl::unexpected(filled.error());
  }
}

void mark_used(const CachedImage& image) {
  ::futimens(image.lock.get(), nullptr);
}

void evict_images(const Fd& cache, std::chrono::milliseconds unused_for) {
  struct stat whole {};
  if (::fstat(cache.get(), &whole) != 0) return;
  for (const auto& name : names_in(cache)) {
    if (name.starts_with('.')) continue;
    const Fd lock = lock_folder(cache.get(), name, LOCK_EX | LOCK_NB);
    struct stat info {};
    if (!lock || ::fstat(lock.get(), &info) != 0) continue;
    if (name.ends_with(kDraftSuffix)) {
      remove_tree(cache.get(), name, whole.st_uid);
    } else if (info.st_mtime <= (wall_clock_ms() - unused_for.count()) / 1000) {
      const std::string doomed = random_hex(8) + kDraftSuffix;
      if (::renameat(cache.get(), name.c_str(), cache.get(), doomed.c_str()) == 0)
        remove_tree(cache.get(), doomed, whole.st_uid);
    }
  }
}

}  // namespace berth::native
