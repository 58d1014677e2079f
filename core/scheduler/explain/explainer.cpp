#include "core/scheduler/explain/explainer.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/feasibility.hpp"
#include "core/scheduler/explain/wait_text.hpp"
#include "core/scheduler/lifecycle/adoption.hpp"

namespace berth::core {
namespace {

/// How far a job that can never end is looked for among those that a job waits for.
constexpr int kMaxDependencyDepth = 3;
constexpr int kMaxDependenciesFollowed = 3;

std::string stage_of(const Job& job, Claimant claimant) {
  const auto group = claimant.group();
  const bool is_stage = group && job.group_count() > 1 && !job.spec().gang();
  return is_stage ? job.group_spec(*group).name() : "";
}

/// Why a stage with tasks left starts none, although it asks for no room.
WaitCause cause_in_stage(const Job& job, std::uint32_t group) {
  if (auto awaited = job.awaited_stages(group); !awaited.empty())
    return wait::AfterStages{std::move(awaited)};
  if (job.startable(group) == 0) {
    if (job.gang_of(group)) return wait::GangStopping{};
    return wait::MaxRunning{job.unplaced(group), job.group_spec(group).max_running()};
  }
  const auto set = job.executors_of(group);
  if (!set) return wait::Nothing{};
  return wait::ExecutorsFull{job.unplaced(group), job.executor_count(*set)};
}

bool want_the_same(const Claim& one, const Claim& other) {
  const auto is_device = [](const auto& entry) {
    return !ResourceVector::is_cpu_or_memory(entry.first);
  };
  if (std::ranges::none_of(one.total, is_device)) return true;
  return std::ranges::any_of(one.total, [&](const auto& entry) {
    return is_device(entry) && other.total.contains(entry.first);
  });
}

/// Names the first part of the ranks in which `first` is better.
wait::JobAhead compare(const PendingClass& first, const Account& account, const Rank& ours) {
  using enum wait::JobAhead::Why;
  const Rank theirs = first.rank();
  const auto because = [&](wait::JobAhead::Why why, double their_value = 0, double our_value = 0) {
    return wait::JobAhead{theirs.id.job, why,       first.claim.account,
                          their_value,   our_value, ours.age};
  };
  if (theirs.queue != ours.queue && first.claim.account.queue != account.queue)
    return because(theirs.queue.borrows ? queue_below_share : queue_below_guarantee,
                   theirs.queue.share);
  if (theirs.priority().shared != ours.priority().shared)
    return because(priority, theirs.priority().shared, ours.priority().shared);
  if (first.claim.account == account && theirs.priority() > ours.priority())
    return because(priority, theirs.priority().own, ours.priority().own);
  if (first.is_reserved()) return because(reservation);
  if (theirs.user_share != ours.user_share)
    return because(user_below_share, theirs.user_share, ours.user_share);
  return because(theirs.id > ours.id ? own_priority : older);
}

wait::OwnReservation prospect_of(const Reservation& own) {
  std::set<JobId> victims;
  if (own.record().preempting()) {
    for (const auto& blocker : own.record().blockers()) victims.insert(JobId{blocker.job()});
  }
  return {own.nodes(), {victims.begin(), victims.end()}, victims.empty() ? own.expected_at() : 0};
}

}  // namespace

void Explainer::explain(const Job& job, const Caller& caller, pb::JobStatus& status) {
  const WaitReason reason = reason_for(job);
  status.set_reason(may_control(caller, job.record().user())
                        ? describe(reason, view_.settings())
                        : describe_publicly(reason, job.spec(), view_.settings()));
  status.set_wait_kind(reason.kind());
  status.set_never(reason.is_never());
  status.set_expected_at(reason.expected_at());
}

/// Of several reasons that hold, the first that is found here is given.
WaitReason Explainer::reason_for(const Job& job) {
  if (view_.cluster.disk() == Disk::unwritable) return {wait::StoreUnwritable{}};
  const auto attempts = job.open_attempts();
  for (const auto* attempt : attempts) {
    if (!view_.nodes.at(attempt->node()).online)
      return {wait::NodeOffline{attempt->node(), view_.cluster.settings().lost_after}};
  }
  if (job.status().stop().has_grace_ms()) return {wait::Stopping{job.status().reason()}};
  if (job.status().has_stop()) return {wait::Interrupted{}};
  if (auto reason = job.has_unplaced_task() ? kept_from_queue(job) : std::nullopt)
    return std::move(*reason);

  for (const Claimant claimant : job.claimants()) {
    const ClaimantId id{job.id(), claimant};
    if (const PendingClass* pending = view_.queue.class_of(id))
      return {cause_in_queue(job, id, *pending), stage_of(job, claimant)};
  }
  if (job.status().running() == 0 && !attempts.empty()) {
    const pb::Attempt& first = *attempts.front();
    return {wait::Starting{first.node(), job.reason_of(id_of(first.assignment()).task)}};
  }
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.unplaced(group) > 0)
      return {cause_in_stage(job, group), stage_of(job, Claimant::of_group(group))};
  }
  return {};
}

/// What keeps a job with tasks left from asking for room, or from ever getting it.
std::optional<WaitReason> Explainer::kept_from_queue(const Job& job) const {
  const pb::JobStatus& status = job.status();
  if (job.is_quarantined()) {
    return WaitReason{
        wait::Quarantined{job.id(), job.record().outline_only(),
                          unconfirmed_nodes(view_.cluster, view_.nodes, sources_.sessions)}};
  }
  if (auto never = never_starts(job, kMaxDependencyDepth)) return never;
  wait::AfterJobs after;
  for (const std::uint64_t awaited : status.waits_for()) {
    const JobId id = after.jobs.emplace_back(JobId{awaited});
    if (const std::string* node = sources_.given_up.node_of(id);
        node != nullptr && !view_.jobs.contains(id))
      return WaitReason{wait::AfterLostJob{id, *node}};
  }
  if (status.has_hold()) return WaitReason{wait::Held{job.id(), status.hold()}};
  if (!after.jobs.empty()) return WaitReason{std::move(after)};
  if (view_.cluster.disk() != Disk::ok) return WaitReason{wait::DiskFull{}};
  return std::nullopt;
}

/// Looks beyond what the job asks for now: at its later stages, and at the jobs that it waits for.
std::optional<WaitReason> Explainer::never_starts(const Job& job, int depth) const {
  for (const Claimant claimant : job.claimants()) {
    if (const auto group = claimant.group(); group && job.unplaced(*group) == 0) continue;
    const PendingClass* pending = view_.queue.class_of({job.id(), claimant});
    const Expected<> possible = pending != nullptr ? could_ever_start(view_, *pending)
                                                   : could_ever_start(view_, job.claim(claimant));
    if (!possible) return WaitReason{wait::Never{possible.error()}, stage_of(job, claimant)};
  }
  const auto& awaited = job.status().waits_for();
  for (int i = 0; depth > 0 && i < std::min(awaited.size(), kMaxDependenciesFollowed); ++i) {
    if (const Job* other = view_.jobs.find(JobId{awaited[i]});
        other != nullptr && never_starts(*other, depth - 1))
      return WaitReason{wait::AfterJobThatNeverEnds{other->id()}};
  }
  return std::nullopt;
}

WaitCause Explainer::cause_in_queue(const Job& job, ClaimantId id, const PendingClass& pending) {
  const Rank rank = pending.rank_of({-job.priority(), id});
  const Reservation* own = view_.allocator.reservation_of(id);
  if (const auto limit = sources_.limits.limit_on(pending.claim, own)) return wait::AtLimit{*limit};
  if (const auto first =
          own == nullptr ? sources_.limits.first_ahead_of(pending.claim, rank) : std::nullopt)
    return wait::BehindAtLimit{first->rank.id.job, first->limit};

  auto& shortage = shortages_[&pending];
  if (!shortage) shortage = sources_.shortages.of(pending, nodes_examined_);
  if (own != nullptr) return wait::NoRoom{shortage, prospect_of(*own)};
  if (shortage->is_none()) {
    if (auto reserved = reserved_for_others(job, pending.claim); !reserved.jobs.empty())
      return wait::NoRoom{shortage, std::move(reserved)};
  }
  if (auto ahead = job_ahead(pending, rank)) return wait::NoRoom{shortage, std::move(*ahead)};
  return wait::NoRoom{shortage};
}

wait::ReservedForOthers Explainer::reserved_for_others(const Job& job, const Claim& claim) const {
  const auto could_use = [&](const std::string& name) {
    const NodeEntry& node = view_.nodes.at(name);
    return claim.has_member_for(view_.room_ignoring(node, node.reservations));
  };
  Claim limited = claim;
  limited.longest = Duration(1);
  std::set<JobId> jobs;
  std::int64_t horizon = 0;
  bool lends = false;
  for (const auto& [serial, reservation] : view_.reservations()) {
    if (reservation.owner().job == job.id() || std::ranges::none_of(reservation.nodes(), could_use))
      continue;
    jobs.insert(reservation.owner().job);
    if (!reservation.record().preempting()) horizon = std::max(horizon, reservation.horizon());
    lends = lends || reservation.lends_to(limited, view_.now.wall_ms);
  }
  wait::ReservedForOthers reserved{{jobs.begin(), jobs.end()}};
  // A job's time limit does not bound how long its executors are held.
  if (claim.members.front().claimant.is_executors()) return reserved;
  const Duration gap = std::chrono::floor<std::chrono::seconds>(
      Duration(horizon - view_.now.wall_ms - job.spec().grace_ms()));
  reserved.backfill_limit = std::max(gap, Duration(0));
  reserved.lends_to_limited = lends;
  return reserved;
}

std::optional<wait::JobAhead> Explainer::job_ahead(const PendingClass& pending, const Rank& rank) {
  if (!contenders_) {
    contenders_.emplace();
    for (const auto& [key, other] : view_.queue.classes()) {
      if (!other.entries.empty() && !view_.shares.exceeded(other.claim))
        contenders_->emplace(other.rank(), &other);
    }
  }
  const auto end = contenders_->lower_bound(rank);
  const auto found = std::find_if(contenders_->begin(), end, [&](const auto& entry) {
    return want_the_same(pending.claim, entry.second->claim) &&
           could_ever_start(view_, *entry.second).has_value();
  });
  if (found == end || found->first.id == rank.id) return std::nullopt;
  return compare(*found->second, pending.claim.account, rank);
}

}  // namespace berth::core
