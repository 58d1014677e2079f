#include "native/container/task_files.hpp"

#include <fmt/format.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <tuple>

#include "native/container/task_folders.hpp"
#include "native/images/image_task.hpp"
#include "native/sys/fields.hpp"
#include "native/sys/trees.hpp"
#include "native/sys/user_files.hpp"

namespace berth::native {
namespace {

constexpr const char* kStagedFile = "staged";
constexpr std::string_view kStagedKind = "berth-staged";
constexpr std::size_t kMostCounted = 10'000;
constexpr std::size_t kEntriesForEachResult = 20;
/// Past so many files and folders, one sync of the whole file system is quicker.
constexpr std::size_t kMostSyncedSingly = 64;
constexpr std::int64_t kBlockBytes = 512;

constexpr std::array<std::string_view, 1> kCachesAnywhere{"__pycache__"};
constexpr std::array<std::string_view, 4> kCachesInImages{".cache", ".nv", ".triton", ".npm"};
constexpr std::array<std::string_view, 7> kTemporaryInImages{
    "tmp", "var/tmp", "var/cache", "run", "dev", "etc/ld.so.cache", "etc/ld.so.conf.d"};

std::string fingerprint(const std::string& path, const struct stat& info) {
  return fmt::format("{} {} {}.{} {}", info.st_ino, info.st_size, info.st_mtim.tv_sec,
                     info.st_mtim.tv_nsec, path);
}

/// One of the two trees that a task can write to.
class Tree {
 public:
  using Visitor = std::function<bool(const std::string& path, const struct stat& info)>;

  Tree(const std::string& task_folder, bool is_image)
      : is_image_(is_image),
        top_(open_subfolder(AT_FDCWD, join(task_folder, is_image ? kImageLayer : kWorkFolder))
                 .value_or(Fd())) {
    if (!top_ || ::fstat(top_.get(), &owner_) != 0) return;
    ::fchmod(top_.get(), S_IRWXU);
    const auto staged =
        Fields::parse(kStagedKind, read_file(join(task_folder, kStagedFile)).value_or(""));
    for (auto& entry : staged.value_or(Fields()).all("file")) staged_.insert(std::move(entry));
  }

  [[nodiscard]] AsUser as_owner() const { return {owner_.st_uid, owner_.st_gid}; }

  /// The owner may have taken its own rights away, and can give them back.
  [[nodiscard]] Fd open(const std::string& path, int flags) const {
    const std::string whole = from_top(path);
    open_how how{.flags = static_cast<unsigned>(flags | O_CLOEXEC | O_NONBLOCK),
                 .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    const auto try_open = [&] {
      return Fd(
          static_cast<int>(::syscall(SYS_openat2, top_.get(), whole.c_str(), &how, sizeof how)));
    };
    Fd file = try_open();
    if (!file && errno == EACCES &&
        ::fchmodat(top_.get(), whole.c_str(), (flags & O_DIRECTORY) != 0 ? 0700 : 0600, 0) == 0)
      return try_open();
    return file;
  }

  /// Visits all that is in the tree, and enters the folders for which `visit` returns true. It goes
  /// on past what it cannot read, and returns that.
  [[nodiscard]] std::vector<TaskFile> walk(const Visitor& visit) const {
    std::vector<TaskFile> unread;
    if (!top_) return unread;
    const auto note = [&](const char* verb, const std::string& path) {
      const int error = errno;
      if (error == ENOENT) return;
      unread.push_back(
          {.path = shown(path), .problem = cannot(verb, shown(path), error).value().message});
    };
    const AsUser owner = as_owner();
    for (std::vector<std::string> folders{""}; !folders.empty();) {
      const std::string parent = std::move(folders.back());
      folders.pop_back();
      const Fd folder = open(parent, O_DIRECTORY);
      if (!folder) note("read the folder", parent);
      struct stat info {};
      if (!folder || ::fstat(folder.get(), &info) != 0) continue;
      if ((info.st_mode & S_IXUSR) == 0) ::fchmod(folder.get(), S_IRWXU);
      for (const auto& name : names_in(folder)) {
        if (::fstatat(folder.get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) {
          note("look at", parent + name);
        } else if (visit(parent + name, info) && S_ISDIR(info.st_mode)) {
          folders.push_back(parent + name + '/');
        }
      }
    }
    return unread;
  }

  /// Returns whether this file or folder is temporary or a cache, and so not worth keeping.
  [[nodiscard]] bool is_spare(const std::string& path, const struct stat& info) const {
    const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
    if (std::ranges::count(kCachesAnywhere, name) > 0) return true;
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode)) return true;
    if (!is_image_) return staged_.contains(fingerprint(path, info));
    return std::ranges::count(kCachesInImages, name) > 0 ||
           std::ranges::count(kTemporaryInImages, path) > 0 ||
           (S_ISREG(info.st_mode) && info.st_mtime == kFurnishedTime);
  }

  [[nodiscard]] TaskFile describe(const std::string& path, const struct stat& info) const {
    // The links to one file share its room.
    const auto links = std::max<std::int64_t>(static_cast<std::int64_t>(info.st_nlink), 1);
    TaskFile file{.path = shown(path),
                  .size = info.st_size,
                  .disk_bytes = info.st_blocks * kBlockBytes / links,
                  .mode = info.st_mode & 0777U,
                  .modified_ms = (info.st_mtim.tv_sec * 1000) + (info.st_mtim.tv_nsec / 1'000'000),
                  .in_image = is_image_,
                  .owner = owner_.st_uid,
                  .inode = info.st_ino};
    if (S_ISLNK(info.st_mode)) {
      file.link = read_link(from_top(path), top_.get());
      file.size = 0;
    }
    return file;
  }

  [[nodiscard]] std::optional<std::int64_t> born_ms(const std::string& path) const {
    struct statx info {};
    if (::statx(top_.get(), from_top(path).c_str(), AT_SYMLINK_NOFOLLOW, STATX_BTIME, &info) != 0 ||
        (info.stx_mask & STATX_BTIME) == 0)
      return std::nullopt;
    return (info.stx_btime.tv_sec * 1000) + (info.stx_btime.tv_nsec / 1'000'000);
  }

  /// A file with further links stays whole, since those may be older or lie elsewhere.
  void shorten(const std::string& path, std::int64_t size) const {
    const AsUser owner = as_owner();
    const Fd file = open(path, O_WRONLY | O_NOCTTY);
    struct stat info {};
    if (file && ::fstat(file.get(), &info) == 0 && info.st_nlink == 1 && info.st_size >= size)
      std::ignore = ::ftruncate(file.get(), size);
  }

  void remove(const std::string& path) const {
    const auto name = path.rfind('/') + 1;
    if (const Fd parent = open(path.substr(0, name), O_DIRECTORY))
      remove_tree(parent.get(), path.substr(name), owner_.st_uid);
  }

 private:
  [[nodiscard]] std::string from_top(const std::string& path) const {
    return join(is_image_ ? kImageChanges : ".", path);
  }

  [[nodiscard]] std::string shown(const std::string& path) const {
    return is_image_ ? std::string(kImageResults) + path : path;
  }

  bool is_image_;
  Fd top_;
  struct stat owner_ {};
  std::set<std::string> staged_;
};

}  // namespace

Expected<> note_staged_files(const std::string& task_folder, std::int64_t modified_s,
                             const std::vector<std::string>& paths) {
  Fields fields;
  const std::array<timespec, 2> times{{{modified_s, 0}, {modified_s, 0}}};
  for (const auto& path : paths) {
    const std::string file = join(join(task_folder, kWorkFolder), path);
    struct stat info {};
    if (::utimensat(AT_FDCWD, file.c_str(), times.data(), 0) != 0 ||
        ::stat(file.c_str(), &info) != 0)
      return cannot("stage", path);
    fields.add("file", fingerprint(path, info));
  }
  return replace_file(AT_FDCWD, join(task_folder, kStagedFile), fields.format(kStagedKind),
                      Sync::no);
}

Expected<std::vector<TaskFile>> list_results(const std::string& task_folder, std::size_t most) {
  std::vector<TaskFile> results;
  std::size_t seen = 0;
  const auto has_enough = [&] {
    return results.size() >= most || seen / kEntriesForEachResult >= most;
  };
  for (const bool is_image : {false, true}) {
    const Tree tree(task_folder, is_image);
    const auto first = std::ssize(results);
    const auto unread = tree.walk([&](const std::string& path, const struct stat& info) {
      if (++seen; has_enough() || tree.is_spare(path, info)) return false;
      if (!S_ISDIR(info.st_mode)) results.push_back(tree.describe(path, info));
      return true;
    });
    // If only links have changed in an image, a driver's hooks made them, so they are no results.
    if (is_image && std::all_of(results.begin() + first, results.end(),
                                [](const TaskFile& file) { return !file.link.empty(); }))
      results.erase(results.begin() + first, results.end());
    results.insert(results.end(), unread.begin(), unread.end());
  }
  if (results.empty() && has_enough()) return fail("it has very many folders");
  std::ranges::stable_sort(results, {}, &TaskFile::path);
  for (std::size_t i = 1; i < results.size(); ++i) {
    if (results[i].path == results[i - 1].path)
      results[i].problem =
          results[i].path + " is in the image too, and only the working folder's is given";
  }
  return results;
}

std::uint64_t count_results(const std::string& task_folder) {
  const auto results = list_results(task_folder, kMostCounted);
  return results ? results->size() : 1;
}

Expected<> sync_results(const std::string& task_folder) {
  std::vector<Fd> opened;
  const auto has_all = [&] {
    return opened.size() <= kMostSyncedSingly &&
           std::ranges::all_of(opened, [](const Fd& file) { return static_cast<bool>(file); });
  };
  for (const char* above : {".", "..", "../.."})
    opened.push_back(open_file(join(task_folder, above), O_RDONLY).value_or(Fd()));
  for (const bool is_image : {false, true}) {
    const std::string top = join(task_folder, is_image ? kImageLayer : kWorkFolder);
    if (!exists(top)) continue;
    const Tree tree(task_folder, is_image);
    opened.push_back(open_subfolder(AT_FDCWD, top).value_or(Fd()));
    if (is_image) opened.push_back(tree.open("", O_DIRECTORY));
    const auto unread = tree.walk([&](const std::string& path, const struct stat& info) {
      if (!has_all() || tree.is_spare(path, info) || S_ISLNK(info.st_mode)) return false;
      opened.push_back(tree.open(path, S_ISDIR(info.st_mode) ? O_DIRECTORY : O_NOCTTY));
      return true;
    });
    if (!unread.empty()) opened.emplace_back();
  }
  const auto sync = [](const Fd& file) { return ::fsync(file.get()) == 0; };
  if (has_all() ? std::ranges::all_of(opened, sync) : ::syncfs(opened.front().get()) == 0)
    return {};
  return cannot("write", "its files to the node's disk");
}

std::vector<TaskFile> list_all_files(const std::string& task_folder) {
  std::vector<TaskFile> files;
  for (const bool is_image : {false, true}) {
    const Tree tree(task_folder, is_image);
    std::set<std::string> spare_folders;
    static_cast<void>(tree.walk([&](const std::string& path, const struct stat& info) {
      const bool spare =
          tree.is_spare(path, info) || spare_folders.contains(path.substr(0, path.rfind('/') + 1));
      if (!S_ISDIR(info.st_mode)) {
        TaskFile& file = files.emplace_back(tree.describe(path, info));
        file.path = is_image ? '/' + path : path;
        file.is_result = !spare;
        file.born_ms = tree.born_ms(path);
      } else if (spare) {
        spare_folders.insert(path + '/');
      }
      return true;
    }));
  }
  return files;
}

Expected<std::string> read_result(const std::string& task_folder, const TaskFile& file,
                                  std::uint64_t offset, std::size_t limit) {
  const Tree tree(task_folder, file.in_image);
  const AsUser owner = tree.as_owner();
  const Fd opened = tree.open(file.path.substr(file.in_image ? kImageResults.size() : 0), O_NOCTTY);
  if (!opened || ::lseek(opened.get(), static_cast<off_t>(offset), SEEK_SET) < 0)
    return cannot("read", file.path);
  auto bytes = read_all(opened.get(), limit);
  if (!bytes) return cannot("read", file.path);
  return bytes;
}

void cut_task_file(const std::string& task_folder, const std::string& path,
                   std::optional<std::int64_t> size) {
  const bool is_image = path.starts_with('/');
  const Tree tree(task_folder, is_image);
  const std::string inner = path.substr(is_image ? 1 : 0);
  tree.shorten(inner, size.value_or(0));
  if (!size) tree.remove(inner);
}

std::uint64_t prune_to_results(const std::string& task_folder) {
  std::uint64_t bytes = 0;
  for (const bool is_image : {false, true}) {
    const Tree tree(task_folder, is_image);
    std::vector<std::string> spare;
    static_cast<void>(tree.walk([&](const std::string& path, const struct stat& info) {
      if (tree.is_spare(path, info)) {
        spare.push_back(path);
        return false;
      }
      bytes += static_cast<std::uint64_t>(info.st_blocks * kBlockBytes);
      return true;
    }));
    for (const auto& path : spare) tree.remove(path);
  }
  return bytes;
}

}  // namespace berth::native
