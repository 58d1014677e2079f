#include "host/disk_guard.hpp"

#include <spdlog/spdlog.h>

#include "core/model/ids.hpp"
#include "native/container/task_files.hpp"
#include "native/sys/disk.hpp"
#include "native/sys/process.hpp"

namespace berth::host {
namespace {

using core::DiskFiller;

std::vector<DiskFiller::Task> measure(const native::TaskFolders& folders) {
  std::vector<DiskFiller::Task> tasks;
  for (const auto& container : folders.containers()) {
    const auto id = core::parse_container_id(container);
    if (!id) continue;
    auto& task = tasks.emplace_back(DiskFiller::Task{container, core::number(id->job)});
    for (auto& file : native::list_all_files(folders.path_of(container))) {
      task.user = file.owner;
      task.files.push_back({std::move(file.path), file.inode, file.size, file.disk_bytes,
                            file.born_ms, file.is_result});
    }
  }
  return tasks;
}

}  // namespace

void DiskGuard::check(const native::TaskFolders& folders,
                      const std::function<void(const std::string&)>& kill) {
  const auto verdict = filler_.look(native::wall_clock_ms(), native::free_bytes(folders.path()),
                                    [&] { return measure(folders); });
  const auto mark = [&](const std::string& container) {
    native::open_file(native::join(folders.path_of(container), native::kFilledDiskFile),
                      O_WRONLY | O_CREAT, 0600);
  };
  for (const auto& [container, cuts] : verdict) {
    spdlog::warn("container {} has filled the disk of {}, and is stopped", container,
                 folders.path());
    mark(container);
    kill(container);
  }
  for (const auto& [container, cuts] : verdict) {
    for (const auto& cut : cuts)
      native::cut_task_file(folders.path_of(container), cut.path, cut.size);
    mark(container);  // The disk may have had no room for it before.
  }
}

}  // namespace berth::host
