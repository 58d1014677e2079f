#include "actors/node/disk_guard.hpp"

#include <spdlog/spdlog.h>

#include "native/disk.hpp"
#include "native/process.hpp"
#include "native/task_files.hpp"

namespace berth::actors {

void DiskGuard::look(const native::TaskFolders& folders,
                     const std::function<void(const std::string&)>& kill) {
  using core::DiskFiller;
  if (folders.containers().empty()) return;
  const std::int64_t free = native::free_bytes(folders.path());
  filler_.note_free(core::Duration(native::boot_clock_ms()), free);
  if (free > DiskFiller::kReserve) return;

  const std::int64_t since = native::wall_clock_ms() - DiskFiller::kWindow.count();
  std::map<std::string, std::vector<native::TaskFile>> recent;
  std::map<std::string, std::int64_t> written;
  for (const auto& container : folders.containers()) {
    auto& files = recent[container] = native::list_all_files(folders.path_of(container));
    std::erase_if(files, [&](const native::TaskFile& file) { return file.modified_ms < since; });
    for (const auto& file : files) written[container] += file.disk_bytes;
  }
  const auto filler = filler_.choose(written);
  if (!filler) return;

  spdlog::warn("container {} has filled the disk of {}, and is stopped", *filler, folders.path());
  const std::string folder = folders.path_of(*filler);
  const auto mark = [&] {
    native::open_file(native::join(folder, native::kFilledDiskFile), O_WRONLY | O_CREAT, 0600);
  };
  mark();
  kill(*filler);
  // Temporary files go first, and then the newest results.
  auto& files = recent.at(*filler);
  std::ranges::sort(files, {}, [](const native::TaskFile& file) {
    return std::pair(file.is_result, -file.modified_ms);
  });
  std::int64_t lacking = (3 * DiskFiller::kReserve / 2) - free;
  for (auto file = files.begin(); file != files.end() && lacking > 0; ++file) {
    // Removing a small file would gain nothing.
    if (file->is_result && file->disk_bytes * std::ssize(files) < written.at(*filler) / 2) continue;
    native::remove_task_file(folder, file->path);
    lacking -= file->disk_bytes;
  }
  mark();  // The disk may have had no room for it before.
}

}  // namespace berth::actors
