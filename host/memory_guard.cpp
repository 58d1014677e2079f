#include "host/memory_guard.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "native/sys/process.hpp"

namespace berth::host {

MemoryGuard::MemoryGuard(const native::Cgroups& cgroups, native::ContainerFolders folders,
                         std::int64_t offered)
    : layout_(cgroups.layout()),
      folders_(std::move(folders)),
      all_(layout_, layout_.memory_parent()),
      unreserved_(layout_, layout_.unreserved_in(layout_.memory_parent())),
      enabled_(!layout_.memory_parent().empty()),
      budget_{.offered = offered} {
  if (!enabled_) return;
  for (const auto& name : cgroups.containers()) {
    const auto manifest = folders_.read(name).manifest.value_or(native::Manifest());
    const bool unreserved =
        native::exists(native::join(layout_.unreserved_in(layout_.memory_parent()), name));
    containers_[name] = {manifest.user, manifest.memory_bytes, unreserved};
    budget_.reserved += manifest.memory_bytes;
  }
}

void MemoryGuard::add(const std::string& container, const std::string& user,
                      std::int64_t reserved) {
  if (!enabled_) return;
  Container& entry = containers_[container];
  budget_.reserved += reserved - entry.reserved;
  entry = {user, reserved, reserved == 0};
  if (reserved != 0) apply_limit();
}

void MemoryGuard::remove(const std::string& container) {
  if (victims_.erase(container) > 0 && victims_.empty()) check();
  const auto entry = containers_.extract(container);
  if (!entry) return;
  const Container& ended = entry.mapped();
  // While there is plenty of room, what it has left can wait for the next check.
  if (ended.unreserved && unreserved_.charged() < core::unreserved_memory_limit(budget_) / 2)
    return;
  budget_.reserved -= ended.reserved;
  (ended.unreserved ? budget_.left_by_unreserved : budget_.left_by_reserved) +=
      memory_of(container).use().shared;
  apply_limit();
}

void MemoryGuard::check() {
  if (!enabled_) return;
  budget_.host = all_.limit_from_above();
  const bool crowded = unreserved_.use().total() >= core::unreserved_memory_limit(budget_) / 2;
  budget_.left_by_unreserved = budget_.left_by_reserved = 0;
  std::vector<core::ContainerUse> uses;
  if (crowded || all_.use().shared > 0) uses = measure();
  apply_limit();
  // The scores are written at each check, since a job may be able to lower its own.
  if (crowded || scores_changed_)
    set_oom_scores(core::user_over_memory_share(uses, core::unreserved_memory_limit(budget_)));
  scores_changed_ = crowded;
}

void MemoryGuard::apply_limit() {
  shrinking_ = false;
  measure_totals();
  const auto is_too_much = [&] {
    return unreserved_in_use_ > core::unreserved_memory_limit(budget_);
  };
  if (is_too_much()) {
    kill_excess();
    // The limit comes down once the victims have gone. Before that, cgroup v1 would refuse it, and
    // v2 would kill processes of its own choice.
    if (is_too_much()) return;
  }
  const std::int64_t wanted = core::unreserved_memory_limit(budget_);
  const core::UnreservedCgroup now{unreserved_.limit(), unreserved_.charged(), unreserved_in_use_};
  const std::int64_t next = core::next_unreserved_limit(now, wanted);
  if (next == now.limit) return;
  const auto limited = unreserved_.set_limit(next);
  shrinking_ = limited && next > wanted;
  if (!limited && !failing_)
    spdlog::warn("the limit on the jobs with no memory reservation could not be moved: {}",
                 limited.error().message);
  failing_ = !limited;
}

std::optional<Duration> MemoryGuard::next_limit_in() const {
  if (shrinking_) return Duration(0);
  return core::memory_check_interval(budget_, unreserved_in_use_);
}

/// Reads what each kind of container uses together, at a cost that does not grow with their number.
void MemoryGuard::measure_totals() {
  native::MemoryUse unreserved = unreserved_.use();
  budget_.reserved_in_use = 0;
  if (budget_.reserved > 0) {
    // The reserved containers have the rest, with the shims on cgroup v2. The others are read
    // before and after, so that what they take or free meanwhile is not put down to the reserved
    // ones.
    const native::MemoryUse all = all_.use();
    const native::MemoryUse before = std::exchange(unreserved, unreserved_.use());
    budget_.left_by_reserved = std::clamp<std::int64_t>(
        all.shared - std::min(before.shared, unreserved.shared), 0, budget_.left_by_reserved);
    budget_.reserved_in_use =
        all.total() - std::max(before.total(), unreserved.total()) - budget_.left_by_reserved;
  }
  budget_.left_by_unreserved = std::min(budget_.left_by_unreserved, unreserved.shared);
  unreserved_in_use_ = unreserved.total();
}

native::MemoryCgroup MemoryGuard::memory_of(const std::string& container) const {
  return {layout_, layout_.find_in(layout_.memory_parent(), container)};
}

/// Returns what each container with no reservation uses. The shared memory that belongs to no
/// running container is entered in the budget.
std::vector<core::ContainerUse> MemoryGuard::measure() {
  std::int64_t left_by_unreserved = unreserved_.use().shared;
  std::int64_t left_by_reserved = all_.use().shared - left_by_unreserved;
  std::vector<core::ContainerUse> uses;
  for (const auto& [name, container] : containers_) {
    const native::MemoryUse use = memory_of(name).use();
    // It has just ended, so killing it would free nothing and only give it a false reason.
    if (container.unreserved && !native::is_populated(layout_.find_in(layout_.parent, name)))
      continue;
    (container.unreserved ? left_by_unreserved : left_by_reserved) -= use.shared;
    if (container.unreserved) uses.push_back({name, container.user, use.total()});
  }
  budget_.left_by_unreserved = std::max<std::int64_t>(left_by_unreserved, 0);
  budget_.left_by_reserved = std::max<std::int64_t>(left_by_reserved, 0);
  return uses;
}

void MemoryGuard::kill_excess() {
  const auto uses = measure();
  std::int64_t excess = budget_.left_by_unreserved - core::unreserved_memory_limit(budget_);
  for (const auto& use : uses) excess += use.amount;
  for (const auto& victim : core::choose_memory_victims(uses, excess)) {
    spdlog::warn("the node is short of memory, so container {}, which reserved none, is killed",
                 victim);
    folders_.mark(victim, native::kShortOfMemoryFile);
    containers_.erase(victim);
    victims_.insert(victim);
  }
  for (const auto& victim : victims_) native::kill_cgroup(layout_.find_in(layout_.parent, victim));
}

void MemoryGuard::set_oom_scores(const std::optional<std::string>& largest_user) const {
  for (const auto& [name, container] : containers_) {
    if (!container.unreserved) continue;
    const auto score = std::to_string(
        core::unreserved_oom_score(budget_, largest_user && container.user != largest_user));
    for (const pid_t pid : native::cgroup_processes(layout_.find_in(layout_.parent, name)))
      native::write_setting(fmt::format("/proc/{}/oom_score_adj", pid), score);
  }
}

}  // namespace berth::host
