// What `berth why` says of an unfinished job.

#include <algorithm>

#include "core/scheduler/api/catalog.hpp"
#include "core/scheduler/api/privacy.hpp"
#include "core/scheduler/explain/explain.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxNamed = 3;
constexpr int kMaxDependencyDepth = 3;
/// What is lacking takes a look at every node. From this many on the result is reused, for a
/// millisecond per node, so that the share of the scheduler's time does not grow with the cluster.
constexpr std::size_t kLargeCluster = 256;
/// For one request. The jobs that a listing comes to after that are only said to need room.
constexpr std::size_t kMaxNodesExamined = 16384;

std::string prefix_of(const Job& job, std::uint32_t group) {
  return job.group_count() == 1 || job.spec().gang() || is_executor_group(group)
             ? ""
             : job.group_spec(group).name() + ": ";
}

std::string some_of(const std::vector<std::string>& names) {
  const auto shown = std::span(names).first(std::min(names.size(), kMaxNamed));
  return fmt::format(
      "{}{}", fmt::join(shown, ", "),
      names.size() > kMaxNamed ? fmt::format(" and {} more", names.size() - kMaxNamed) : "");
}

template <class Ids>
std::string some_jobs(const Ids& ids) {
  std::vector<std::string> names;
  std::ranges::transform(ids, std::back_inserter(names),
                         [](std::uint64_t id) { return std::to_string(id); });
  return (names.size() == 1 ? "job " : "jobs ") + some_of(names);
}

std::string restore_reason(const Job& job, const std::string& unconfirmed_nodes) {
  if (!unconfirmed_nodes.empty()) {
    return fmt::format("held: {} has not reported since the restore, and may be running it",
                       unconfirmed_nodes);
  }
  return fmt::format(
      job.record().outline_only()
          ? fmt::runtime("held: it is newer than the restored store, and no node has reported some "
                         "of its tasks; 'berth release {}' declares those lost")
          : fmt::runtime("held: it was unfinished in the restored store, and may have run since; "
                         "an admin can start it with 'berth release {}'"),
      number(job.id()));
}

/// What keeps a job from asking for room at all. Empty if nothing does.
std::string own_reason(const Job& job) {
  const pb::JobStatus& status = job.status();
  if (!job.has_unplaced_task()) return {};
  if (status.has_hold()) {
    return fmt::format("held by {}; {}'berth release {}' lets it go on", status.hold().by(),
                       status.hold().by_owner() ? "" : "an admin's ", status.id());
  }
  return status.waits_for().empty()
             ? ""
             : fmt::format("waits for {} to end", some_jobs(status.waits_for()));
}

/// Why a stage with tasks left starts none, although it asks for no room.
std::string stage_reason(const Job& job, std::uint32_t group) {
  const pb::GroupSpec& stage = job.group_spec(group);
  if (const auto awaited = job.awaited_stages(group); !awaited.empty())
    return "waits for stage " + some_of(awaited);
  if (job.startable(group) == 0) {
    if (job.gang_of(group)) return "its gang starts again once all of it has stopped";
    return fmt::format("{} more wait, since max_running is {}", job.unplaced(group),
                       stage.max_running());
  }
  if (job.executors_of(group) == 0) return {};
  return fmt::format("{} more wait for room in its executors, of which it has {}",
                     job.unplaced(group), job.executor_count(job.executors_of(group)));
}

bool want_the_same(const Claim& one, const Claim& other) {
  const auto is_device = [](const auto& entry) {
    return entry.first != "cpu" && entry.first != "memory";
  };
  if (std::ranges::none_of(one.total, is_device)) return true;
  return std::ranges::any_of(one.total, [&](const auto& entry) {
    return is_device(entry) && other.total.contains(entry.first);
  });
}

}  // namespace

Expected<> Scheduler::could_ever_start(const Claim& claim) const {
  bool simple = claim.size() == 1 && claim.together.empty() && claim.apart.empty();
  for (const auto& member : claim.members) {
    if (auto fits = sizes_.could_hold({member.resources, claim.user.uid(), claim.user.name()});
        !fits)
      return fits;
    simple = simple && !member.in_image && member.resources.constraint().empty() &&
             member.resources.counted().empty();
  }
  if (const auto limit = shares_.exceeded(claim, Shares::Beside::nothing))
    return fail("it can never start: {}", shares_.describe(*limit, claim));
  if (simple) return {};
  std::vector<const Room*> rooms;
  rooms.reserve(nodes_.size());
  for (const auto& [name, node] : nodes_) rooms.push_back(&node.capacity);
  return could_ever_hold(claim, rooms);
}

const std::string& Scheduler::never_of(const Line& line) const {
  if (std::exchange(line.judged_in, cluster_version_) != cluster_version_) {
    const auto possible = could_ever_start(line.claim);
    line.never = possible ? "" : possible.error().message;
  }
  return line.never;
}

/// Looks beyond what it asks for now: at its later stages, and at the jobs that it waits for.
std::string Scheduler::never_of(const Job& job, int depth) const {
  for (const std::uint32_t claimant : job.claimants()) {
    if (!is_executor_group(claimant) && job.unplaced(claimant) == 0) continue;
    const Line* line = queue_.line_of({job.id(), claimant});
    const auto possible = line != nullptr ? Expected<>() : could_ever_start(job.claim(claimant));
    std::string never = line != nullptr ? never_of(*line) : "";
    if (!possible) never = possible.error().message;
    if (!never.empty()) return prefix_of(job, claimant) + never;
  }
  const auto& awaited = job.status().waits_for();
  for (int i = 0; depth > 0 && i < std::min<int>(awaited.size(), kMaxNamed); ++i) {
    const auto other = jobs_.find(JobId{awaited[i]});
    if (other != jobs_.end() && !never_of(other->second, depth - 1).empty())
      return fmt::format("it waits for job {}, which can never end", awaited[i]);
  }
  return {};
}

Scheduler::Lack Scheduler::lack_of(const Line& line, Shortages& shortages) const {
  const Claim& claim = line.claim;
  std::erase_if(recent_lacks_,
                [&](const auto& entry) { return entry.second.good_until <= now_.uptime; });
  // Nodes treat all users alike, but for these.
  const bool special = has_personal_node_ || claim.user.uid() == 0 || claim.user.name() == "root";
  const std::string key =
      fmt::format("{} {} {} {} {} {}", special ? claim.account.user : "", claim.user.name().empty(),
                  claim.together, claim.apart, claim.joins, *line.shape);
  const bool reusable = nodes_.size() >= kLargeCluster && claim.avoids.empty();
  if (const auto found = recent_lacks_.find(key); reusable && found != recent_lacks_.end())
    return found->second;
  if (shortages.nodes_examined >= kMaxNodesExamined) return {"needs " + describe(claim)};
  shortages.nodes_examined += nodes_.size();

  Shortage shortage(claim);
  for (const auto& [name, node] : nodes_) {
    std::optional<Room> more;
    for (const auto serial : node.reservations) {
      if (!more) more = node.capacity.room();
      more->give(reservations_.at(serial).set_aside_on(name));
    }
    shortage.add_node(name, more ? *more : node.capacity.room(), why_closed(node));
  }
  const Lack lack{shortage.describe(), shortage.is_none(), now_.uptime + Duration(nodes_.size())};
  return reusable ? recent_lacks_[key] = lack : lack;
}

std::string Scheduler::who_is_ahead(const Line& line, const Rank& rank,
                                    Shortages& shortages) const {
  if (!shortages.contenders) {
    auto& contenders = shortages.contenders.emplace();
    for (const auto& [key, other] : queue_.lines()) {
      if (!other.entries.empty() && !shares_.exceeded(other.claim))
        contenders.emplace(other.rank(), &other);
    }
  }
  const auto end = shortages.contenders->lower_bound(rank);
  const auto found = std::find_if(shortages.contenders->begin(), end, [&](const auto& entry) {
    return want_the_same(line.claim, entry.second->claim) && never_of(*entry.second).empty();
  });
  if (found == end || found->first.id == rank.id) return {};
  const Line* first = found->second;
  const Rank ahead = first->rank();
  const std::string& queue = first->claim.account.queue;
  std::string why = "it is older";
  if (ahead.queue != rank.queue && queue != line.claim.account.queue) {
    why = ahead.queue.borrows ? fmt::format("queue {} has less than its share", queue)
                              : fmt::format("queue {} has {:.0f}% of its guarantee", queue,
                                            100 * ahead.queue.share);
  } else if (ahead.minus_priority != rank.minus_priority) {
    why =
        fmt::format("it has priority {}, against {}", -ahead.minus_priority, -rank.minus_priority);
  } else if (first->claim.account == line.claim.account && ahead.priority() > rank.priority()) {
    why = fmt::format("it has priority {}, against {}", ahead.priority().own, rank.priority().own);
  } else if (first->is_reserved()) {
    why = "it has a reservation";
  } else if (ahead.user_share != rank.user_share) {
    why = fmt::format("{} has {:.0f}% of the cluster, against {:.0f}%", first->claim.account.user,
                      100 * ahead.user_share, 100 * rank.user_share);
  } else if (ahead.id > rank.id) {
    why = fmt::format("this job waits behind job {}, to which its user gave a higher priority",
                      number(rank.age));
  }
  return fmt::format("; job {} goes first, since {}", number(ahead.id.job), why);
}

/// For a claim that would fit, were it not for the reservations.
std::string Scheduler::reserved_room(const Claim& claim, JobId except) const {
  std::set<std::uint64_t> jobs;
  std::int64_t horizon = 0;
  Claim brief = claim;
  brief.longest = Duration(1);
  bool lends_briefly = false;
  for (const auto& [serial, reservation] : reservations_) {
    const auto could_use = [&](const std::string& name) {
      Room room = nodes_.at(name).capacity.room();
      for (const auto other : nodes_.at(name).reservations)
        room.give(reservations_.at(other).set_aside_on(name));
      return claim.has_member_for(room);
    };
    if (reservation.owner().job == except || std::ranges::none_of(reservation.nodes(), could_use))
      continue;
    jobs.insert(reservation.record().job());
    if (!reservation.record().preempting()) horizon = std::max(horizon, reservation.horizon());
    lends_briefly = lends_briefly || reservation.lends_to(brief, now_.wall_ms);
  }
  if (jobs.empty()) return {};
  if (lends_briefly && !is_executor_group(claim.members.front().group)) {
    return fmt::format(
        "; the free room is reserved for {}, and takes only jobs with a time limit under a week",
        some_jobs(jobs));
  }
  const auto gap = std::chrono::floor<std::chrono::seconds>(
      Duration(horizon - now_.wall_ms) - Duration(jobs_.at(except).spec().grace_ms()));
  return fmt::format(
      "; the free room is reserved for {}{}", some_jobs(jobs),
      gap.count() > 0 && !is_executor_group(claim.members.front().group)
          ? fmt::format(", and takes only jobs with a time limit under {}", format_duration(gap))
          : "");
}

Scheduler::Outlook Scheduler::outlook_of(const Job& job, std::uint32_t claimant, const Line& line,
                                         Shortages& shortages) const {
  const GroupId id{job.id(), claimant};
  const Rank rank = line.rank_of({-job.priority(), id});
  const Reservation* own = reservation_of(id);
  if (const auto limit = limit_on(line.claim, own)) return {shares_.describe(*limit, line.claim)};
  if (own == nullptr) {
    if (const auto other = precedence_over(line, rank)) {
      return {fmt::format(
          "job {} goes first, and waits for {} within a limit of {} that both count against",
          number(other->rank.id.job), other->limit.resource,
          format_resource(shares_.settings(), other->limit.resource, other->limit.most))};
    }
  }
  const auto [known, is_new] = shortages.by_line.try_emplace(&line);
  if (is_new) known->second = lack_of(line, shortages);
  const std::string& text = known->second.text;
  if (own == nullptr) {
    const std::string reserved = known->second.none ? reserved_room(line.claim, job.id()) : "";
    return {text + (reserved.empty() ? who_is_ahead(line, rank, shortages) : reserved)};
  }
  std::set<std::uint64_t> victims;
  for (const auto& blocker : own->record().blockers()) victims.insert(blocker.job());
  if (own->record().preempting() && !victims.empty()) {
    return {fmt::format("{}; it is preempting {} on {}", text, some_jobs(victims),
                        some_of(own->nodes()))};
  }
  return {fmt::format("{}; reserved on {}", text, some_of(own->nodes())), false,
          own->expected_at()};
}

Scheduler::Outlook Scheduler::outlook_of(const Job& job, Shortages& shortages) const {
  if (disk_ == Disk::unwritable) return {"the scheduler's disk is full, so this is as last stored"};
  const auto attempts = job.open_attempts();
  for (const auto* attempt : attempts) {
    if (nodes_.at(attempt->node()).link) continue;
    return {fmt::format("{} is offline; its work is given up after {} of silence", attempt->node(),
                        format_duration(lost_after_))};
  }
  if (job.status().has_stop()) {
    return {job.status().stop().has_grace_ms() ? job.status().reason() + "; waiting for it to stop"
                                               : "it was sent SIGINT"};
  }
  if (job.status().held() && job.has_unplaced_task())
    return {restore_reason(job, unconfirmed_nodes())};
  if (auto never = job.has_unplaced_task() ? never_of(job, kMaxDependencyDepth) : "";
      !never.empty())
    return {std::move(never), true};
  for (const std::uint64_t awaited : job.status().waits_for()) {
    const std::string* node = given_up_.node_of(JobId{awaited});
    if (node == nullptr || jobs_.contains(JobId{awaited})) continue;
    return {
        fmt::format("waits for job {}, which was lost with {} and may yet succeed if that returns "
                    "within a day",
                    awaited, *node)};
  }
  if (auto reason = own_reason(job); !reason.empty()) return {std::move(reason)};
  if (disk_ != Disk::ok && job.has_unplaced_task())
    return {"the scheduler's disk is full; it starts when there is room"};

  for (const std::uint32_t claimant : job.claimants()) {
    const Line* line = queue_.line_of({job.id(), claimant});
    if (line == nullptr) continue;
    Outlook outlook = outlook_of(job, claimant, *line, shortages);
    outlook.reason.insert(0, prefix_of(job, claimant));
    return outlook;
  }
  if (job.status().running() == 0 && !attempts.empty())
    return {job.reason_of(id_of(attempts.front()->assignment()).task)};
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.unplaced(group) > 0) return {prefix_of(job, group) + stage_reason(job, group)};
  }
  return {};
}

void Scheduler::add_outlook(const Job& job, const Caller& caller, Shortages& shortages,
                            pb::JobStatus& status) const {
  Outlook outlook = outlook_of(job, shortages);
  if (!may_control(caller, job.record().user()))
    outlook.reason = public_reason(job, std::move(outlook.reason), outlook.never);
  status.set_reason(std::move(outlook.reason));
  status.set_never(outlook.never);
  status.set_expected_at(outlook.expected_at);
}

}  // namespace berth::core
