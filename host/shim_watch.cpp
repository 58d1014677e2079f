#include "host/shim_watch.hpp"

#include <spdlog/spdlog.h>

#include <csignal>

namespace berth::host {
namespace {

constexpr int kChecksBeforeWaking = 2;
constexpr int kChecksBeforeKilling = 30;

}  // namespace

bool ShimWatch::check(const native::ContainerFolders& folders) {
  for (const auto& container : folders.unfinished()) {
    if (watched_.contains(container)) continue;
    if (const auto contents = folders.read(container); contents.locked && contents.manifest)
      watched_[container] = {contents.manifest->shim};
  }
  const auto is_over = [&](const std::string& container, Watched& watched) {
    const auto info = native::process_info(watched.shim.pid);
    if (!info || info->ended || info->start_time != watched.shim.start_time) return true;
    watched.checks_stopped = info->stopped ? watched.checks_stopped + 1 : 0;
    if (watched.checks_stopped == kChecksBeforeWaking)
      spdlog::warn("the shim of container {} was stopped, and is continued", container);
    if (watched.checks_stopped >= kChecksBeforeWaking) {
      native::send_signal(native::open_process(watched.shim),
                          watched.checks_stopped < kChecksBeforeKilling ? SIGCONT : SIGKILL);
    }
    return !info->stopped && !native::exists(folders.path_of(container));
  };
  for (auto next = watched_.begin(); next != watched_.end();)
    next = is_over(next->first, next->second) ? watched_.erase(next) : std::next(next);
  return !watched_.empty() || !folders.unfinished().empty();
}

}  // namespace berth::host
