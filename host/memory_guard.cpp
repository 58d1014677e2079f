#include "host/memory_guard.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "native/sys/process.hpp"

namespace berth::host {

MemoryGuard::MemoryGuard(const native::Cgroups& cgroups, native::ContainerFolders folders,
                         std::shared_ptr<const SharedMemory> shared_memory, std::int64_t offered)
    : layout_(cgroups.layout()),
      folders_(std::move(folders)),
      shared_memory_(std::move(shared_memory)),
      all_(layout_, layout_.memory_parent()),
      unreserved_(layout_, layout_.unreserved_in(layout_.memory_parent())),
      enabled_(!layout_.memory_parent().empty()),
      budget_{.offered = offered} {
  if (!enabled_) return;
  for (const auto& name : cgroups.containers()) {
    const auto manifest = folders_.read(name).manifest.value_or(native::Manifest());
    const bool unreserved =
        native::exists(native::join(layout_.unreserved_in(layout_.memory_parent()), name));
    enter(name, {manifest.user, manifest.memory_bytes, unreserved});
  }
}

void MemoryGuard::enter(const std::string& name, Container container) {
  take_out(name);
  budget_.reserved += container.reserved;
  if (container.unreserved) ++unreserved_users_[container.user];
  containers_[name] = std::move(container);
}

std::optional<MemoryGuard::Container> MemoryGuard::take_out(const std::string& name) {
  auto entry = containers_.extract(name);
  if (!entry) return std::nullopt;
  Container& container = entry.mapped();
  budget_.reserved -= container.reserved;
  if (container.unreserved && --unreserved_users_.at(container.user) == 0)
    unreserved_users_.erase(container.user);
  return std::move(container);
}

void MemoryGuard::add(const std::string& container, const std::string& user,
                      std::int64_t reserved) {
  if (!enabled_) return;
  enter(container, {user, reserved, reserved == 0});
  if (reserved == 0) return;
  budget_.host = all_.effective_limit();
  move_limit();
}

void MemoryGuard::remove(const std::string& container) {
  if (victims_.erase(container) > 0 && victims_.empty()) check();
  const auto entry = take_out(container);
  if (!entry) return;
  const Container& ended = *entry;
  // While there is plenty of room, what it has left can wait for the next check.
  if (ended.unreserved && unreserved_.charged() < core::unreserved_memory_limit(budget_) / 2)
    return;
  (ended.unreserved ? budget_.left_by_unreserved : budget_.left_by_reserved) +=
      memory_of(container).use().shared;
  move_limit();
}

void MemoryGuard::check() {
  if (!enabled_) return;
  budget_.host = all_.effective_limit();
  const bool crowded = unreserved_.use().total() >= core::unreserved_memory_limit(budget_) / 2;
  budget_.left_by_unreserved = budget_.left_by_reserved = 0;
  if (crowded || all_.use().shared > 0) measure();
  move_limit();
  // The scores are written at each check, since a job may be able to lower its own.
  largest_user_ = crowded ? find_largest_user() : std::nullopt;
  if (crowded || scores_changed_) set_oom_scores(largest_user_);
  scores_changed_ = crowded;
}

std::optional<std::string> MemoryGuard::find_largest_user() {
  in_use_at_scoring_ = unreserved_in_use_;
  if (unreserved_users_.size() < 2) return std::nullopt;
  return core::user_over_memory_share(measure(), core::unreserved_memory_limit(budget_));
}

void MemoryGuard::apply_limit() {
  move_limit();
  // Each container is measured only if their sum has moved by a noticeable part of the limit.
  constexpr std::int64_t kParts = 64;
  const std::int64_t limit = core::unreserved_memory_limit(budget_);
  if (unreserved_in_use_ < limit / 2 ||
      std::abs(unreserved_in_use_ - in_use_at_scoring_) < limit / kParts)
    return;
  if (auto largest = find_largest_user(); largest != largest_user_) {
    set_oom_scores(largest_user_ = std::move(largest));
    scores_changed_ = true;
  }
}

void MemoryGuard::move_limit() {
  shrinking_ = false;
  measure_totals();
  if (all_shared_ > core::shared_memory_limit(budget_, 0)) kill_excess_shared();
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
  return core::memory_check_interval(budget_, unreserved_in_use_, std::ssize(unreserved_users_));
}

/// Reads what each kind of container uses together, at a cost that does not grow with their number.
void MemoryGuard::measure_totals() {
  native::MemoryUse unreserved = unreserved_.use();
  budget_.reserved_in_use = all_shared_ = 0;
  if (budget_.reserved > 0) {
    // The reserved containers have the rest, with the shims on cgroup v2. The others are read
    // before and after, so that what they take or free meanwhile is not put down to the reserved
    // ones.
    const native::MemoryUse all = all_.use();
    all_shared_ = all.shared;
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
    condemn(victim, native::kShortOfMemoryFile);
  }
  for (const auto& victim : victims_) native::kill_cgroup(layout_.find_in(layout_.parent, victim));
}

void MemoryGuard::kill_excess_shared() {
  std::vector<core::ContainerUse> uses;  // Each stands for a job.
  std::int64_t unowned = all_shared_;
  std::int64_t beyond_reservations = 0;
  for (const auto& [key, job] : shared_memory_->jobs()) {
    const std::int64_t held = job.namespaces.bytes_held();
    core::ContainerUse use{.container = key, .amount = held};
    std::int64_t in_containers = 0;
    bool is_running = false;
    for (const auto& name : job.containers) {
      const native::MemoryUse own = memory_of(name).use();
      in_containers += own.shared;
      const auto container = containers_.find(name);
      if (container == containers_.end()) continue;
      use.user = container->second.user;
      use.amount -= std::max<std::int64_t>(container->second.reserved - own.anonymous, 0);
      is_running = is_running || native::is_populated(layout_.find_in(layout_.parent, name));
    }
    unowned -= std::max(held, in_containers);
    // What a job holds that has ended or been killed is about to be freed.
    if (!is_running || use.amount <= 0) continue;
    beyond_reservations += use.amount;
    uses.push_back(std::move(use));
  }
  const auto limit = core::shared_memory_limit(budget_, std::max<std::int64_t>(unowned, 0));
  for (const auto& job : core::choose_memory_victims(uses, beyond_reservations - limit)) {
    for (const auto& victim : shared_memory_->jobs().at(job).containers) {
      spdlog::warn(
          "container {} is killed, since its job's shared memory lies in others' reservations",
          victim);
      condemn(victim, native::kShortOfSharedMemoryFile);
    }
  }
  for (const auto& victim : victims_) native::kill_cgroup(layout_.find_in(layout_.parent, victim));
}

/// The caller kills all `victims_`, at each look again, since on cgroup v1 a fork can slip past
/// that.
void MemoryGuard::condemn(const std::string& container, const char* cause) {
  folders_.mark(container, cause);
  take_out(container);
  victims_.insert(container);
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
