#include "host/process_guard.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

namespace berth::host {

ProcessGuard::ProcessGuard(const native::Cgroups& cgroups, native::ContainerFolders folders,
                           std::int64_t most)
    : folders_(std::move(folders)), budget_{.each = most} {
  for (const auto& name : cgroups.containers()) {
    if (const auto manifest = folders_.read(name).manifest)
      enter(name, manifest->user, cgroups.process_limit(name));
  }
}

void ProcessGuard::enter(const std::string& container, const std::string& user,
                         std::int64_t limit) {
  remove(container);
  containers_[container] = {user, limit};
  limits_ += limit;
  ++users_[user];
}

void ProcessGuard::remove(const std::string& container) {
  const auto entry = containers_.extract(container);
  if (!entry) return;
  limits_ -= entry.mapped().limit;
  if (--users_.at(entry.mapped().user) == 0) users_.erase(entry.mapped().user);
}

ProcessGuard::Limits ProcessGuard::add(const native::Cgroups& cgroups, const std::string& container,
                                       const std::string& user) {
  budget_.all = cgroups.process_limit();
  enter(container, user, 0);
  kill_if_short(cgroups);
  const auto limit =
      core::first_process_limit(budget_, {.unassigned = budget_.all - limits_ - beyond_limits_,
                                          .users = std::ssize(users_),
                                          .own_containers = users_.at(user)});
  if (limit) {
    enter(container, user, *limit);
  } else {
    divide(cgroups);
  }
  return {containers_.at(container).limit, core::process_limit_for_user(budget_.all)};
}

void ProcessGuard::check(const native::Cgroups& cgroups) {
  budget_.all = cgroups.process_limit();
  kill_if_short(cgroups);
  divide(cgroups);
}

std::vector<core::ContainerUse> ProcessGuard::measure(const native::Cgroups& cgroups) const {
  std::vector<core::ContainerUse> uses;
  uses.reserve(containers_.size());
  for (const auto& [name, container] : containers_)
    uses.push_back({name, container.user, cgroups.count_processes(name)});
  return uses;
}

void ProcessGuard::kill_if_short(const native::Cgroups& cgroups) const {
  if (users_.size() < 2 || !core::is_short_of_processes(cgroups.count_processes(), budget_.all))
    return;
  const auto chosen = core::choose_process_victim(measure(cgroups), budget_.all);
  if (!chosen) return;

  spdlog::warn("the jobs are short of process ids, so container {} is killed", *chosen);
  folders_.mark(*chosen, native::kShortOfProcessesFile);
  // The ids are free only once the shim has reaped the killed processes.
  constexpr int kRounds = 200;
  for (int round = 0; round < kRounds && cgroups.count_processes(*chosen) > 0; ++round) {
    cgroups.kill(*chosen);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void ProcessGuard::set_limit(const native::Cgroups& cgroups, const std::string& container,
                             std::int64_t limit) {
  const std::int64_t before = std::exchange(containers_.at(container).limit, limit);
  limits_ += limit - before;
  if (limit != before) cgroups.set_process_limit(container, limit);
}

void ProcessGuard::divide(const native::Cgroups& cgroups) {
  beyond_limits_ = 0;
  if (!core::must_divide_processes(budget_, std::ssize(users_), std::ssize(containers_))) {
    for (const auto& [name, container] : containers_) set_limit(cgroups, name, budget_.each);
    return;
  }
  // On cgroup v2 the shims count too.
  const std::int64_t shims = cgroups.count_processes("shims");
  const auto wanted = core::divide_processes({budget_.all - shims, budget_.each}, measure(cgroups));
  // A container may fork until its limit has come down. So the others go up afterwards, and only by
  // what is really free by then.
  beyond_limits_ = shims;
  for (const auto& [name, limit] : wanted) {
    if (limit >= containers_.at(name).limit) continue;
    set_limit(cgroups, name, limit);
    beyond_limits_ += std::max<std::int64_t>(cgroups.count_processes(name) - limit, 0);
  }
  std::vector<std::pair<std::string, std::int64_t>> smallest_first(wanted.begin(), wanted.end());
  std::ranges::sort(smallest_first, {},
                    [&](const auto& entry) { return containers_.at(entry.first).limit; });
  for (const auto& [name, limit] : smallest_first) {
    const std::int64_t free = std::max<std::int64_t>(budget_.all - limits_ - beyond_limits_, 0);
    // A container always gets its main process, or else it would fail with no word of why.
    set_limit(cgroups, name,
              std::max<std::int64_t>(std::min(limit, containers_.at(name).limit + free), 1));
  }
}

}  // namespace berth::host
