#include "host/process_guard.hpp"

#include <spdlog/spdlog.h>

#include <thread>

#include "core/node/resource_pressure.hpp"

namespace berth::host {

void guard_process_ids(const native::Cgroups& cgroups, const native::ContainerFolders& folders,
                       const std::optional<std::string>& newcomer) {
  const std::int64_t limit = cgroups.process_limit();
  if (!core::is_short_of_processes(cgroups.count_processes(), limit)) return;
  std::vector<core::ContainerUse> uses;
  if (newcomer) uses.push_back({.user = *newcomer});
  for (const auto& container : cgroups.containers()) {
    const auto contents = folders.read(container);
    if (contents.manifest && !contents.exit)
      uses.push_back({container, contents.manifest->user, cgroups.count_processes(container)});
  }
  const auto chosen = core::choose_process_victim(uses, limit);
  if (!chosen) return;

  spdlog::warn("the jobs are short of process ids, so container {} is killed", *chosen);
  folders.mark(*chosen, native::kShortOfProcessesFile);
  // The ids are free only once the shim has reaped the killed processes.
  constexpr int kRounds = 200;
  for (int round = 0; round < kRounds && cgroups.count_processes(*chosen) > 0; ++round) {
    cgroups.kill(*chosen);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace berth::host
