// Stops running work for a claim that is within its queue's guarantee, or has a higher priority in
// the same queue. The room is reserved for the claim, so nothing is stopped twice for it.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

/// These bound the work of one event. A line whose search has failed pauses for as many ticks as
/// it takes to give all others theirs.
constexpr std::size_t kMaxSearches = 64;
constexpr std::size_t kMaxPreempting = 256;

}  // namespace

void Scheduler::preempt(const std::vector<Line*>& lines) {
  Turns turns;
  for (Line* line : lines) {
    if (line->blocked && line->preempts_from <= now_.uptime) turns.add(*line);
  }
  // The first in a line for which nothing has been stopped yet. It may have an ordinary
  // reservation.
  const auto first_wanting = [&](const Line& line) -> std::optional<Rank> {
    for (const auto& [position, entry] : line.entries) {
      const auto served = std::ranges::count_if(reservations_, [&](const auto& other) {
        return other.second.owner() == position.second && other.second.record().preempting();
      });
      const auto useful = jobs_.at(position.second.job).claims_of_use(position.second.group);
      if (std::cmp_less(served, std::min(entry.waiting, useful))) return line.rank_of(position);
    }
    return std::nullopt;
  };
  std::size_t searches = 0;
  for (Line* line = turns.next();
       line != nullptr && searches < kMaxSearches && reservations_.size() < kMaxPreempting;
       line = turns.next()) {
    const auto rank = first_wanting(*line);
    if (!rank || !never_of(*line).empty()) continue;
    if (preempt_for(*line, *rank, searches)) {
      turns.add(*line);
    } else {
      line->preempts_from = now_.uptime + std::chrono::seconds(1 + (lines.size() / kMaxSearches));
    }
  }
}

bool Scheduler::is_leaving(ContainerId id) const {
  const Job& job = jobs_.at(id.job);
  if (is_executor_group(id.task.group))
    return job.executors().at(id).evicted() || job.status().stop().has_grace_ms();
  return job.open_attempt(id)->has_eviction() || job.status().stop().has_grace_ms();
}

void Scheduler::note_leaving(const Job& job) {
  for (const auto* attempt : job.open_attempts()) {
    if (is_leaving(id_of(attempt->assignment())))
      ledger_.note_leaving(id_of(attempt->assignment()));
  }
  for (const auto& [id, executor] : job.executors()) {
    if (is_leaving(id)) ledger_.note_leaving(id);
  }
}

Site Scheduler::site_of_victims(const Node& node, const Account& asking,
                                std::span<const std::uint64_t> ignored,
                                const std::function<bool(const Job&, Tenant&)>& may_go) const {
  Site site = site_on(node, ignored);
  // The lowest priority first, and then the newest, which loses the least work. A user's own
  // priorities must not turn the choice to other users' jobs.
  std::map<std::tuple<Priority, std::int64_t, ContainerId>, Tenant, std::greater<>> victims;
  for (Tenant& tenant : site.tenants) {
    const Ledger::Charge* charge = ledger_.find(tenant.id);
    if (charge == nullptr) continue;
    const Job& job = jobs_.at(tenant.id.job);
    const std::uint32_t group = tenant.id.task.group;
    if (charge->leaving) {
      tenant.weight = 0;
    } else if (is_executor_group(group)) {
      tenant.weight = std::max<std::int64_t>(1, std::ssize(node.capacity.tasks_in(tenant.id)));
    } else if (job.gang_of(group)) {
      tenant.id = {job.id(), {job.gang_of(group).value_or(0), 0}, 0};
      tenant.weight = job.gang_size(tenant.id.task.group);
    }
    const Priority priority{job.priority().shared,
                            job.account() == asking ? job.priority().own : job.priority().shared};
    const std::tuple order(-priority, charge->since, tenant.id);
    if (const auto known = victims.find(order); known != victims.end()) {
      known->second.held.push_back(tenant.held.front());
    } else if (charge->leaving || may_go(job, tenant)) {
      victims.emplace(order, std::move(tenant));
    }
  }
  site.tenants.clear();
  for (auto& [order, tenant] : victims) site.tenants.push_back(std::move(tenant));
  return site;
}

/// On all nodes.
Amounts Scheduler::holdings_of(const Job& job, ContainerId tenant) const {
  if (const auto* charge = ledger_.find(tenant)) return charge->amounts;
  Amounts all;
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.gang_of(group) == tenant.task.group)
      add_to(all, amounts_of(job.group_spec(group).resources()), job.open_in(group));
  }
  return all;
}

/// Whether a tenant of another queue may be beyond that queue's guarantee. It also sets what it
/// draws on the allowance, in which each resource goes by "QUEUE/RESOURCE". Only what the victim's
/// own guarantee names decides, so that two queues never take the same room in turns.
bool Scheduler::is_borrowed(Tenant& tenant, const Claim& claim, Amounts& allowance) const {
  const Job& job = jobs_.at(tenant.id.job);
  const std::string& queue = job.account().queue;
  const Amounts held = holdings_of(job, tenant.id);
  const auto leaving = ledger_.leaving().find(queue);
  bool beyond = false;
  for (const auto& [resource, surplus] : shares_.surplus_of(queue, held)) {
    const std::string key = fmt::format("{}/{}", queue, resource);
    allowance[key] =
        surplus - (leaving == ledger_.leaving().end() ? 0 : amount_in(leaving->second, resource));
    tenant.draws[key] = held.at(resource);
    beyond = beyond || allowance[key] > 0;
  }
  return tenant.draws.empty()
             ? std::ranges::any_of(
                   held, [&](const auto& entry) { return claim.total.contains(entry.first); })
             : beyond;
}

bool Scheduler::preempt_for(const Line& line, const Rank& rank, std::size_t& searches) {
  const Claim& claim = line.claim;
  const SharingSettings& settings = shares_.settings();
  const auto own = std::ranges::find_if(reservations_, [&](const auto& entry) {
    return entry.second.owner() == rank.id && !entry.second.record().preempting();
  });
  // An ordinary reservation counts against the limits already, and would be replaced.
  const bool within_limits = !shares_.exceeded(
      claim, own == reservations_.end() ? Shares::Beside::promised : Shares::Beside::held);
  const bool guaranteed = shares_.is_guaranteed(claim.account.queue, claim.total);
  std::vector<std::uint64_t> ignored = outranked_by(line, rank);
  if (own != reservations_.end()) ignored.push_back(own->first);

  const Priority priority = rank.priority();
  const auto& priorities = priorities_by_queue_.at(claim.account.queue);
  const bool by_priority = settings.preemption.by_priority && priorities.begin()->first < priority;
  if (!within_limits || (!guaranteed && !by_priority)) return false;
  ++searches;

  Amounts allowance;
  const auto may_go = [&](const Job& job, Tenant& tenant) {
    if (job.id() == rank.id.job || job.record().outline_only() ||
        !shares_.settings_of(job.account().queue).preemptible)
      return false;
    if (job.account().queue == claim.account.queue)
      return by_priority && priority.beats(job.priority(), job.account() == claim.account);
    return guaranteed && is_borrowed(tenant, claim, allowance);
  };
  // Making the sites fills in the allowance, before the search reads it.
  const auto clearance = search(
      claim,
      [&](const Node& node) { return site_of_victims(node, claim.account, ignored, may_go); },
      Goal::fewest, allowance);
  if (!clearance) return false;

  add_reservation(rank.id, *clearance, ignored, true);
  for (const ContainerId id : clearance->leaving) {
    const bool same_queue = jobs_.at(id.job).account().queue == claim.account.queue;
    evict(id, same_queue
                  ? fmt::format("preempted for job {}, which has priority {}", number(rank.id.job),
                                priority.own)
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
    ledger_.note_leaving(id);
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
