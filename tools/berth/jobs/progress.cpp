#include "tools/berth/jobs/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "client/include/berth/protocol.hpp"
#include "core/spec/job_spec.hpp"
#include "core/views/jobs.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::milliseconds kInterval(200);
constexpr std::uint64_t kTasksForReason = 8;
constexpr const char* kClearLine = "\r\033[K";

std::string progress_line(const pb::JobView& job) {
  std::vector<std::string> parts;
  for (int i = 0; i < job.spec().groups_size(); ++i) {
    const auto& progress = job.status().groups(i);
    const auto& group = job.spec().groups(i);
    parts.push_back(
        fmt::format("{} {}/{} running{}", group.name(), progress.running(), group.count(),
                    progress.ended() == 0 ? "" : fmt::format(", {} ended", progress.ended())));
  }
  if (const std::string reason = views::reason_of(job, this_host()); !reason.empty())
    parts.push_back(reason);
  return fmt::format("job {}: {}", job.status().id(), fmt::join(parts, "; "));
}

}  // namespace

void show_progress(Client& client, JobId job) {
  winsize window{};
  while (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0) {
    const auto view = client.protocol().show(job, kTasksForReason);
    if (!view || core::is_finished(view->status().state()) || core::task_count(view->spec()) == 1) {
      std::fputs(kClearLine, stderr);
      return;
    }
    std::fputs(
        (kClearLine + shorten(progress_line(*view), window.ws_col < 8 ? 200 : window.ws_col - 1))
            .c_str(),
        stderr);
    std::this_thread::sleep_for(kInterval);
  }
}

}  // namespace berth::tools
