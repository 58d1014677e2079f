#include "host/shim_watch.hpp"

#include <spdlog/spdlog.h>

#include <csignal>

namespace berth::host {
namespace {

constexpr int kLooksBeforeWaking = 2;
constexpr int kLooksBeforeKilling = 30;

}  // namespace

bool ShimWatch::look(const native::ContainerFolders& folders) {
  for (const auto& container : folders.unfinished()) {
    if (watched_.contains(container)) continue;
    if (const auto contents = folders.read(container); contents.locked && contents.manifest)
      watched_[container] = {contents.manifest->shim};
  }
  const auto is_over = [&](const std::string& container, Watched& watched) {
    const auto info = native::process_info(watched.shim.pid);
    if (!info || info->ended || info->start_time != watched.shim.start_time) return true;
    watched.looks_stopped = info->stopped ? watched.looks_stopped + 1 : 0;
    if (watched.looks_stopped == kLooksBeforeWaking)
      spdlog::warn("the shim of container {} was stopped, and is continued", container);
    if (watched.looks_stopped >= kLooksBeforeWaking) {
      native::send_signal(native::open_process(watched.shim),
                          watched.looks_stopped < kLooksBeforeKilling ? SIGCONT : SIGKILL);
    }
    return !info->stopped && !native::exists(folders.path_of(container));
  };
  for (auto next = watched_.begin(); next != watched_.end();)
    next = is_over(next->first, next->second) ? watched_.erase(next) : std::next(next);
  return !watched_.empty() || !folders.unfinished().empty();
}

}  // namespace berth::host
