#include "host/kept_files.hpp"

#include "native/container/task_files.hpp"
#include "native/container/task_folders.hpp"

namespace berth::host {
namespace {

/// The exit code that stands for a failure of Berth's own.
constexpr int kBerthFailedCode = 125;

}  // namespace

void sync_kept_files(const std::string& task_folders, core::Evidence& evidence) {
  if (evidence.files_kept == 0) return;
  const std::string folder = native::task_folder_in(task_folders, to_string(evidence.id));
  const auto synced = native::sync_results(folder);
  // The folder may have been put away meanwhile, after an earlier look at the same container.
  if (synced || !evidence.exit || !native::exists(folder)) return;
  if (evidence.exit->exit_code() == 0) evidence.exit->set_exit_code(kBerthFailedCode);
  evidence.exit->set_reason(synced.error().message);
}

}  // namespace berth::host
