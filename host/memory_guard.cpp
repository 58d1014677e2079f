#include "host/memory_guard.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/amounts.hpp"

namespace berth::host {
namespace {

constexpr std::int64_t kShrinkStep = 128 * kMiB;

// The kernel kills the process with the highest sum of its oom_score_adj and its thousandths of the
// limit. So a process with the lower value goes first only if it has over half of the limit, and
// then its user has become the largest.
constexpr std::string_view kKillFirst = "1000";
constexpr std::string_view kKillLater = "500";

}  // namespace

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
  if (budget_.left_by_unreserved > 0)
    budget_.left_by_unreserved = std::min(budget_.left_by_unreserved, unreserved_.use().shared);
  const std::int64_t charged = unreserved_.charged();
  const auto is_too_much = [&] {
    const std::int64_t limit = core::unreserved_memory_limit(budget_);
    return charged > limit && unreserved_.use().total() > limit;
  };
  if (is_too_much()) {
    kill_excess();
    // The limit comes down once the victims have gone. Before that, cgroup v1 would refuse it, and
    // v2 would kill processes of its own choice.
    if (is_too_much()) return;
  }
  const std::int64_t wanted = core::unreserved_memory_limit(budget_);
  const std::int64_t next = std::max(wanted, (charged - kShrinkStep) / kMiB * kMiB);
  if (next == unreserved_.limit()) return;
  const auto limited = unreserved_.set_limit(next);
  shrinking_ = limited && next > wanted;
  if (!limited && !failing_)
    spdlog::warn("the jobs with no memory reservation are not limited: {}",
                 limited.error().message);
  failing_ = !limited;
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
    spdlog::warn("the node is short of unreserved memory, so container {} is killed", victim);
    folders_.mark(victim, native::kShortOfMemoryFile);
    containers_.erase(victim);
    victims_.insert(victim);
  }
  for (const auto& victim : victims_) native::kill_cgroup(layout_.find_in(layout_.parent, victim));
}

void MemoryGuard::set_oom_scores(const std::optional<std::string>& largest_user) const {
  for (const auto& [name, container] : containers_) {
    if (!container.unreserved) continue;
    const auto score = !largest_user || container.user == largest_user ? kKillFirst : kKillLater;
    for (const pid_t pid : native::cgroup_processes(layout_.find_in(layout_.parent, name)))
      native::write_setting(fmt::format("/proc/{}/oom_score_adj", pid), score);
  }
}

}  // namespace berth::host
