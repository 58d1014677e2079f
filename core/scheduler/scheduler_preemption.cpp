// Stops running work for a claim that is within its queue's guarantee, or has a higher priority in
// the same queue. The room is reserved for the claim, so nothing is stopped twice for it.

#include <algorithm>

#include "core/scheduler/catalog.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

/// These bound the work of one event. The rest comes with later ticks.
constexpr std::size_t kMaxSearches = 64;
constexpr std::size_t kMaxPreempting = 256;

}  // namespace

void Scheduler::preempt(const std::vector<Line*>& lines) {
  Turns turns;
  for (Line* line : lines) {
    if (line->blocked) turns.add(*line);
  }
  // The first in a line for which nothing has been stopped yet. It may have an ordinary
  // reservation.
  const auto first_wanting = [&](const Line& line) -> std::optional<Rank> {
    for (const auto& [position, entry] : line.entries) {
      const auto served = std::ranges::count_if(reservations_, [&](const auto& other) {
        return other.second.owner() == position.second && other.second.record().preempting();
      });
      if (std::cmp_less(served, entry.waiting)) return line.rank_of(position);
    }
    return std::nullopt;
  };
  std::size_t searches = 0;
  for (Line* line = turns.next();
       line != nullptr && searches < kMaxSearches && reservations_.size() < kMaxPreempting;
       line = turns.next()) {
    const auto rank = first_wanting(*line);
    if (!rank || !never_of(*line).empty()) continue;
    if (preempt_for(*line, *rank, searches)) turns.add(*line);
  }
}

bool Scheduler::is_leaving(ContainerId id) const {
  const Job& job = jobs_.at(id.job);
  if (is_executor_group(id.task.group))
    return job.executors().at(id).evicted() || job.status().stop().has_grace_ms();
  return job.open_attempt(id)->has_eviction() || job.status().stop().has_grace_ms();
}

/// `holdings` gets what each tenant that would have to be stopped holds, on all nodes.
Site Scheduler::site_of_victims(const Node& node, std::span<const std::uint64_t> ignored,
                                const std::function<bool(const Job&)>& may_lose,
                                std::map<ContainerId, Amounts>& holdings) const {
  Site site = site_on(node, ignored);
  // The lowest priority first, and then the newest, which loses the least work.
  std::map<std::tuple<std::int32_t, std::int64_t, ContainerId>, Tenant, std::greater<>> victims;
  for (Tenant& tenant : site.tenants) {
    const Ledger::Charge* charge = ledger_.find(tenant.id);
    if (charge == nullptr) continue;
    const Job& job = jobs_.at(tenant.id.job);
    const bool is_executor = is_executor_group(tenant.id.task.group);
    if (!is_executor && job.open_attempt(tenant.id) == nullptr) continue;
    if (is_leaving(tenant.id)) {
      tenant.weight = 0;
    } else if (!may_lose(job)) {
      continue;
    } else if (!is_executor && job.gang_of(tenant.id.task.group)) {
      const std::uint32_t leader = job.gang_of(tenant.id.task.group).value_or(0);
      tenant.id = {job.id(), {leader, 0}, 0};
      tenant.weight = job.gang_size(leader);
      for (const auto* attempt :
           holdings.contains(tenant.id) ? std::vector<const pb::Attempt*>() : job.open_attempts()) {
        if (job.gang_of(attempt->assignment().container().group()) == leader)
          add_to(holdings[tenant.id], amounts_of(attempt->assignment()));
      }
    } else {
      if (is_executor)
        tenant.weight = std::max<std::int64_t>(1, std::ssize(node.capacity.tasks_in(tenant.id)));
      holdings[tenant.id] = charge->amounts;
    }
    const auto [entry, is_new] =
        victims.try_emplace({-job.spec().priority(), charge->since, tenant.id}, tenant);
    if (!is_new) entry->second.held.push_back(tenant.held.front());
  }
  site.tenants.clear();
  for (auto& [order, tenant] : victims) site.tenants.push_back(std::move(tenant));
  return site;
}

/// What is on its way out of each queue, though that still holds it.
std::map<std::string, Amounts> Scheduler::leaving_by_queue() const {
  std::set<JobId> victims;
  for (const auto& [serial, reservation] : reservations_) {
    if (!reservation.record().preempting()) continue;
    for (const auto& blocker : reservation.record().blockers())
      victims.insert(JobId{blocker.job()});
  }
  std::map<std::string, Amounts> leaving;
  const auto add = [&](ContainerId id) {
    const auto* charge = ledger_.find(id);
    if (charge != nullptr && is_leaving(id))
      add_to(leaving[charge->account.queue], charge->amounts);
  };
  for (const JobId id : victims) {
    const auto job = jobs_.find(id);
    if (job == jobs_.end()) continue;
    for (const auto* attempt : job->second.open_attempts()) add(id_of(attempt->assignment()));
    for (const auto& [executor, record] : job->second.executors()) add(executor);
  }
  return leaving;
}

bool Scheduler::preempt_for(const Line& line, const Rank& rank, std::size_t& searches) {
  const Claim& claim = line.claim;
  const SharingSettings& settings = shares_.settings();
  const auto own = std::ranges::find_if(reservations_, [&](const auto& entry) {
    return entry.second.owner() == rank.id && !entry.second.record().preempting();
  });
  // An ordinary reservation would be replaced, so it must not count twice.
  const std::int64_t replaced = own == reservations_.end() ? 0 : 1;
  shares_.count_promised(claim.account, claim.total, -replaced);
  const bool within_limits = !shares_.exceeded(claim);
  const bool guaranteed = shares_.is_guaranteed(claim);
  std::vector<std::uint64_t> ignored = outranked_by(line, rank);
  shares_.count_promised(claim.account, claim.total, replaced);
  if (replaced != 0) ignored.push_back(own->first);

  const std::int32_t priority = -rank.minus_priority;
  const auto& priorities = priorities_by_queue_.at(claim.account.queue);
  const bool by_priority = settings.preemption.by_priority && priorities.begin()->first < priority;
  if (!within_limits || (!guaranteed && !by_priority)) return false;
  ++searches;

  const auto may_lose = [&](const Job& job) {
    const QueueSettings* queue = find_queue(settings, job.account().queue);
    if (job.id() == rank.id.job || job.record().outline_only() ||
        (queue != nullptr && !queue->preemptible))
      return false;
    return job.account().queue == claim.account.queue
               ? by_priority && job.spec().priority() < priority
               : guaranteed;
  };
  std::map<ContainerId, Amounts> holdings;
  const auto already_leaving = leaving_by_queue();
  const auto may_leave = [&](std::span<const ContainerId> victims) {
    auto leaving = already_leaving;
    return std::ranges::all_of(victims, [&](ContainerId id) {
      const std::string& queue = jobs_.at(id.job).account().queue;
      const auto held = holdings.find(id);
      if (held == holdings.end() || queue == claim.account.queue) return true;
      const bool borrowed = shares_.is_borrowed(queue, held->second, leaving[queue], claim);
      add_to(leaving[queue], held->second);
      return borrowed;
    });
  };
  const auto make_site = [&](const Node& node) {
    return site_of_victims(node, ignored, may_lose, holdings);
  };
  const auto clearance = search(claim, make_site, Goal::fewest, may_leave);
  if (!clearance) return false;

  add_reservation(rank.id, *clearance, ignored, true);
  for (const ContainerId id : clearance->leaving) {
    const bool same_queue = jobs_.at(id.job).account().queue == claim.account.queue;
    evict(id, same_queue
                  ? fmt::format("preempted for job {}, which has priority {}", number(rank.id.job),
                                priority)
                  : fmt::format("preempted for job {}, since queue {} is below its guarantee",
                                number(rank.id.job), claim.account.queue));
  }
  return true;
}

void Scheduler::evict(ContainerId id, const std::string& reason) {
  if (is_leaving(id)) return;
  Job& job = jobs_.at(id.job);
  const Duration grace = shares_.settings().preemption.grace;
  if (is_executor_group(id.task.group)) {
    job.evict_executor(id, step_.writes);
    for (const auto* task : nodes_.at(job.executors().at(id).slot().node()).capacity.tasks_in(id))
      job.evict(id_of(*task), reason, grace, step_.writes);
  } else {
    job.evict(id, reason, grace, step_.writes);
  }
  log(fmt::format("{} {} is {}", is_executor_group(id.task.group) ? "executor" : "container",
                  to_string(id), reason));
  touch(job);
}

}  // namespace berth::core
