#include "native/container/container_folder.hpp"
#include "native/container/control_socket.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>
#include <utility>

namespace berth::native {
namespace {

constexpr int kLockTries = 1000;
constexpr const char* kImageStatusLink = "image-status";

std::uint64_t output_size(const Fd& folder) {
  std::uint64_t bytes = 0;
  for (const char* name : {kStdoutFile, kStderrFile}) {
    struct stat info {};
    if (::fstatat(folder.get(), name, &info, 0) == 0)
      bytes += static_cast<std::uint64_t>(info.st_size);
  }
  return bytes;
}

std::uint64_t cut_size(const Fd& folder) {
  std::uint64_t bytes = 0;
  for (const char* name : {kStdoutFile, kStderrFile}) {
    const OutputCut cut = read_cut(folder.get(), name);
    bytes += static_cast<std::uint64_t>(cut.to - cut.from);
  }
  return bytes;
}

/// A file that is not there is empty.
Expected<std::string> read_range(const Fd& folder, const std::string& name, std::uint64_t offset,
                                 std::size_t limit) {
  const auto file = open_file(name, O_RDONLY, 0, folder.get());
  if (!file && errno == ENOENT) return std::string();
  if (!file) return tl::unexpected(file.error());
  if (::lseek(file->get(), static_cast<off_t>(offset), SEEK_SET) < 0) {
    if (errno == EINVAL) return std::string();  // Past the file system's largest file.
    return cannot("seek in", name);
  }
  return read_all(file->get(), limit);
}

Expected<Fd> open_folder(const std::string& parent, const std::string& name) {
  return open_file(join(parent, name), O_RDONLY | O_DIRECTORY);
}

Expected<> make_folder(const std::string& path) {
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return cannot("create", path);
  return {};
}

void remove_folder(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

ContainerFolders::ContainerFolders(const std::string& state_dir)
    : live_(join(state_dir, "containers")), finished_(join(state_dir, "finished")) {}

Expected<ContainerFolders> ContainerFolders::open(const std::string& state_dir) {
  ContainerFolders folders(state_dir);
  return make_folder(folders.live_)
      .and_then([&] { return make_folder(folders.finished_); })
      .map([&] { return folders; });
}

std::vector<std::string> ContainerFolders::unfinished() const {
  return list_folder(live_);
}

FolderContents ContainerFolders::read(const std::string& container) const {
  FolderContents contents;
  const auto folder = open_folder(live_, container);
  // A folder that is there but cannot be examined must not pass for a finished one.
  if (!folder) return {.locked = errno != ENOENT && errno != ENOTDIR};
  // The lock comes first: once it is free, no shim will write anything more.
  contents.locked = ::flock(folder->get(), LOCK_SH | LOCK_NB) != 0;
  const auto manifest = read_file(kManifestFile, folder->get());
  const bool absent = !manifest && errno == ENOENT;
  contents.manifest = parse_manifest(manifest.value_or(""));
  contents.manifest_damaged = !absent && !contents.manifest;
  contents.exit = parse_exit(read_file(kExitFile, folder->get()).value_or(""));
  // A power cut can bring back the former content of a folder that was reused.
  if (contents.exit && !contents.exit->container.empty() && contents.exit->container != container)
    contents.exit.reset();
  if (contents.manifest && contents.manifest->container != container) {
    contents = {.locked = contents.locked, .manifest_damaged = true};
  }
  // Output is not synced, so after a power cut the shim's count may be the larger.
  contents.output_bytes = std::max<std::uint64_t>(output_size(*folder),
                                                  contents.exit ? contents.exit->output_bytes : 0);
  if (contents.output_bytes > 0) contents.output_cut = cut_size(*folder);
  // A child that another thread is starting may share the descriptor for a moment.
  ::flock(folder->get(), LOCK_UN);
  return contents;
}

Expected<Fd> ContainerFolders::lock(const std::string& container) const {
  return make_folder(path_of(container))
      .or_else([&](const Failure&) {
        return make_folder(live_).and_then([&] { return make_folder(path_of(container)); });
      })
      .and_then([&] { return open_folder(live_, container); })
      .and_then([&](Fd folder) -> Expected<Fd> {
        // Whoever inspects the folder shares the lock for an instant.
        for (int tries = 1; ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
          if (tries == kLockTries) return cannot("lock", container);
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        return folder;
      });
}

void ContainerFolders::mark(const std::string& container, const char* file) const {
  open_file(join(path_of(container), file), O_WRONLY | O_CREAT, 0600);
}

bool ContainerFolders::is_marked(const std::string& container, const char* file) const {
  return exists(join(path_of(container), file));
}

Fd ContainerFolders::connect(const std::string& container) const {
  const auto folder = open_folder(live_, container);
  return folder ? connect_in(folder->get()) : Fd();
}

Expected<std::optional<OutputPiece>> ContainerFolders::read_output(const std::string& container,
                                                                   const std::string& stream,
                                                                   std::uint64_t offset,
                                                                   std::size_t limit) const {
  // In this order, the move from one to the other cannot hide the folder.
  auto folder = open_folder(live_, container);
  if (!folder) folder = open_folder(finished_, container);
  if (!folder && errno == ENOENT) return std::nullopt;
  if (!folder) return tl::unexpected(folder.error());
  // A shim records a cut before it makes the hole, so bytes are good if no cut covers them after
  // they were read.
  for (std::uint64_t start = offset;;) {
    auto bytes = read_range(*folder, stream, start, limit);
    if (!bytes) return tl::unexpected(bytes.error());
    const auto [from, to] = read_cut(folder->get(), stream);
    if (std::cmp_greater_equal(start, from) && std::cmp_less(start, to)) {
      start = static_cast<std::uint64_t>(to);
      continue;
    }
    const bool before_cut = std::cmp_less(start, from);
    if (before_cut)
      bytes->resize(
          std::min<std::uint64_t>(bytes->size(), static_cast<std::uint64_t>(from) - start));
    const bool more = !bytes->empty() && (before_cut || bytes->size() == limit);
    return OutputPiece{start - offset, std::move(*bytes), more};
  }
}

bool ContainerFolders::lacks_session(const std::string& container, std::uint32_t session) const {
  const auto folder = open_folder(live_, container);
  return folder &&
         ::faccessat(folder->get(), session_file(session, kStdoutFile).c_str(), F_OK, 0) != 0;
}

Expected<> ContainerFolders::link_image_status(const std::string& container,
                                               const std::string& file) const {
  unlink_image_status(container);
  if (::symlink(file.c_str(), join(path_of(container), kImageStatusLink).c_str()) != 0)
    return cannot("link to", file);
  return {};
}

void ContainerFolders::unlink_image_status(const std::string& container) const {
  ::unlink(join(path_of(container), kImageStatusLink).c_str());
}

std::optional<ImageStatus> ContainerFolders::image_status(const std::string& container) const {
  return read_image_status(join(path_of(container), kImageStatusLink));
}

bool ContainerFolders::retire(const std::string& container) const {
  const auto folder = open_folder(live_, container);
  if (!folder) return false;
  remove_folder(join(path_of(container), kSessionFolder));
  if (output_size(*folder) == 0) {
    remove_folder(path_of(container));
    return false;
  }
  ::unlinkat(folder->get(), kControlSocket, 0);
  for (const std::string stream : {kStdoutFile, kStderrFile}) {
    ::unlinkat(folder->get(), (stream + kPipeSuffix).c_str(), 0);
  }
  make_folder(finished_);
  remove_folder(join(finished_, container));
  return ::rename(path_of(container).c_str(), join(finished_, container).c_str()) == 0;
}

std::vector<std::string> ContainerFolders::finished() const {
  return list_folder(finished_);
}

std::optional<FinishedFolder> ContainerFolders::measure_finished(
    const std::string& container) const {
  const auto folder = open_folder(finished_, container);
  struct stat info {};
  if (!folder || ::fstat(folder->get(), &info) != 0) return std::nullopt;
  const auto manifest = parse_manifest(read_file(kManifestFile, folder->get()).value_or(""));
  // Retiring a folder removes its socket, which is its last change.
  return FinishedFolder{(info.st_mtim.tv_sec * 1000) + (info.st_mtim.tv_nsec / 1'000'000),
                        output_size(*folder) - std::min(output_size(*folder), cut_size(*folder)),
                        manifest ? manifest->uid : 0};
}

void ContainerFolders::remove_finished(const std::string& container) const {
  remove_folder(join(finished_, container));
}

}  // namespace berth::native
