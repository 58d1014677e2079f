#pragma once

#include <algorithm>
#include <limits>

#include "core/check/promises.hpp"
#include "core/model/link.hpp"
#include "core/scheduler/nodes/listening_clock.hpp"

namespace berth::core {

/// What the incidents allow to have gone wrong. The checker of the promises builds on it.
class Excuses {
 protected:
  using Kind = Incident::Kind;

  static constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

  explicit Excuses(const Observations& seen) : seen_(seen) {
    for (const auto& record : seen.scheduler_records) {
      if (record.has_job()) jobs_[JobId{record.job().id()}] = &record.job();
      if (record.has_job_status())
        statuses_[JobId{record.job_status().id()}] = &record.job_status();
      for (const auto& attempt : record.task().attempts()) {
        attempts_[id_of(attempt.assignment())] = &attempt;
      }
    }
  }

  static bool overlap(Period one, Period other) {
    return one.from <= other.to && other.from <= one.to;
  }

  static bool contains(Period outer, Period inner) {
    return outer.from <= inner.from && inner.to <= outer.to;
  }

  template <class Key, class Value>
  static const Value* find_or_null(const std::map<Key, const Value*>& map, const Key& key) {
    const auto found = map.find(key);
    return found == map.end() ? nullptr : found->second;
  }

  template <class Test>
  [[nodiscard]] bool happened(Kind kind, Test test) const {
    return std::ranges::any_of(seen_.incidents, [&](const Incident& incident) {
      return incident.kind == kind && test(incident);
    });
  }

  [[nodiscard]] bool happened_on(const std::string& node, Kind kind, Period during) const {
    return happened(kind, [&](const Incident& incident) {
      return incident.node == node && overlap(incident.when, during);
    });
  }

  /// When a silence that goes on has lasted for `lost_after`, without the scheduler's own pauses.
  [[nodiscard]] std::int64_t deadline_of(const Incident& silence) const {
    std::int64_t deadline = silence.when.from + seen_.lost_after.count();
    for (const Incident& pause : seen_.incidents) {
      // The scheduler cannot tell the start of a pause from the time between two ticks.
      const std::int64_t from =
          std::max(pause.when.from, silence.when.from) + ListeningClock::kLongestGap.count();
      if (pause.kind == Kind::pause && from < deadline && from < pause.when.to)
        deadline += pause.when.to - from;
    }
    return deadline;
  }

  /// Whether, at some time in `during`, the node had been silent for longer than `lost_after`.
  [[nodiscard]] bool overdue(const std::string& node, Period during) const {
    return happened(Kind::silence, [&](const Incident& silence) {
      if (silence.node != node) return false;
      const Period late{deadline_of(silence), silence.when.to};
      return late.from < late.to && overlap(late, during);
    });
  }

  /// Whether a restore may have wiped out what the scheduler stored in this period.
  [[nodiscard]] bool rolled_back(Period period) const {
    return happened(Kind::restore, [&](const Incident& gap) { return overlap(gap.when, period); });
  }

  [[nodiscard]] bool lost_in_silence(const pb::Attempt& attempt) const {
    const auto at = attempt.result().ended_at();
    return is_lost(attempt) && overdue(attempt.node(), {at, at});
  }

  /// Whether the next attempt was assigned before this one's node had come back.
  [[nodiscard]] bool superseded(const pb::Attempt& attempt) const {
    const ContainerId id = id_of(attempt.assignment());
    const auto* next = find_or_null(attempts_, {id.job, id.task, id.attempt + 1});
    return next != nullptr && next->node() != attempt.node() &&
           happened_on(attempt.node(), Kind::silence, {next->assigned_at(), next->assigned_at()});
  }

  /// Whether its gang could not have gone on: a member had failed, was gone, or was told to stop.
  [[nodiscard]] bool gang_broken(ContainerId id) const {
    if (!in_gang(id)) return false;
    std::vector<const pb::Attempt*> members;
    for (const auto& [other, attempt] : attempts_) {
      if (other.job == id.job && other.attempt == id.attempt &&
          (jobs_.at(id.job)->spec().gang() || other.task.group == id.task.group))
        members.push_back(attempt);
    }
    const auto cause = std::ranges::find_if(members, [&](const pb::Attempt* member) {
      return lost_in_silence(*member) && !member->has_eviction();
    });
    return cause == members.end() || std::ranges::any_of(members, [&](const pb::Attempt* member) {
             const pb::ContainerResult& result = member->result();
             if (!lost_in_silence(*member))
               return member->has_eviction() || !result.has_exit_code() || result.exit_code() != 0;
             const auto has_survived = [&](const Run& run) {
               return run.id == id_of(member->assignment()) && !left_no_trace(run);
             };
             return Duration(result.ended_at() - (*cause)->result().ended_at()) >
                        seen_.lost_after - kSilenceLimit ||
                    std::ranges::none_of(seen_.runs, has_survived);
           });
  }

  /// Whether a restored scheduler lost it before its node had said what happened after the backup.
  [[nodiscard]] bool in_doubt(const pb::Attempt& attempt) const {
    return rolled_back({attempt.assigned_at(), attempt.result().ended_at()});
  }

  /// Whether it was given up, and could no longer count when its node came back.
  [[nodiscard]] bool given_up(const Run& run) const {
    const auto* attempt = find_or_null(attempts_, run.id);
    if (attempt != nullptr && lost_in_silence(*attempt) &&
        (superseded(*attempt) || cancelled(run) || gang_broken(run.id) || in_doubt(*attempt)))
      return true;
    // A restore may have wiped out the record of it.
    return happened(Kind::restore, [&](const Incident& gap) {
      return run.alive.from <= gap.when.to && overdue(run.node, gap.when);
    });
  }

  [[nodiscard]] bool ended_by_reboot(const Run& run) const {
    return !run.exit_code && happened_on(run.node, Kind::reboot, {run.alive.to, run.alive.to});
  }

  /// Whether it had ended by the time of a restore, so that no node need have known of it.
  [[nodiscard]] bool forgotten(const Run& run) const {
    return happened(Kind::restore,
                    [&](const Incident& gap) { return run.alive.to <= gap.when.to; });
  }

  /// Whether a restored scheduler has to learn of it from its node. An outline may have no place
  /// for it, and it is then left alone: if a node has lost its store too, so that the size is a
  /// guess, or if another node has reported an earlier attempt, after which an outline allows no
  /// retry.
  [[nodiscard]] bool must_be_adopted(const Run& run) const {
    const auto* job = find_or_null(jobs_, run.id.job);
    const auto* earlier = find_or_null(attempts_, {run.id.job, run.id.task, run.id.attempt - 1});
    const bool no_place =
        job != nullptr && job->outline_only() &&
        ((earlier != nullptr && !is_lost(*earlier) && earlier->node() != run.node) ||
         happened(Kind::node_store_lost, [](const Incident&) { return true; }));
    return !forgotten(run) && !given_up(run) && !cancelled(run) && !store_lost_since(run) &&
           !no_place && !released_in_haste(run) && !gang_failed(run);
  }

  /// Whether its gang has failed for good, so that it is stopped as soon as its node reports it.
  [[nodiscard]] bool gang_failed(const Run& run) const {
    const auto* status = find_or_null(statuses_, run.id.job);
    return run.in_gang && status != nullptr &&
           std::cmp_less(run.id.task.group, status->groups_size()) &&
           !status->groups(static_cast<int>(run.id.task.group)).abandoned().empty();
  }

  /// Whether it is a retry that a restore wiped out, while an attempt of its job that was to fail
  /// ran on. The scheduler adopts that one, and cannot know that it makes the retry a second time.
  [[nodiscard]] bool retried_unawares(const Run& run) const {
    return run.id.attempt > 1 && happened(Kind::restore, [&](const Incident& gap) {
             const auto fails_later = [&](const Run& other) {
               return other.id.job == run.id.job && (other.id.task == run.id.task || run.in_gang) &&
                      contains(other.alive, {gap.when.to, gap.when.to}) &&
                      (other.exit_code != 0 || may_be_lost(other));
             };
             return contains(gap.when, run.alive) && std::ranges::any_of(seen_.runs, fails_later);
           });
  }

  /// Whether an admin released its job while a node had yet to say which attempts it has.
  [[nodiscard]] bool released_in_haste(const Run& run) const {
    return happened(Kind::release, [&](const Incident& release) {
      const auto covers = [&](const Incident& silence) {
        return contains(silence.when, release.when);
      };
      return release.job == run.id.job && happened(Kind::silence, covers);
    });
  }

  [[nodiscard]] bool store_lost_since(const Run& run) const {
    return happened_on(run.node, Kind::node_store_lost, {run.alive.from, kNever});
  }

  /// With its unsynced folder and its node's record both gone, nothing knows that it had begun.
  [[nodiscard]] bool left_no_trace(const Run& run) const {
    return ended_by_reboot(run) && store_lost_since(run);
  }

  [[nodiscard]] bool may_be_lost(const Run& run) const {
    return given_up(run) || ended_by_reboot(run) || (!run.exit_code && released_in_haste(run)) ||
           happened(Kind::shim_killed,
                    [&](const Incident& kill) { return kill.container == run.id; });
  }

  [[nodiscard]] bool cancelled(const Run& run) const {
    return happened(Kind::cancel, [&](const Incident& cancel) { return cancel.job == run.id.job; });
  }

  [[nodiscard]] bool in_gang(ContainerId id) const {
    const auto* job = find_or_null(jobs_, id.job);
    return job != nullptr && std::cmp_less(id.task.group, job->spec().groups_size()) &&
           (job->spec().gang() || job->spec().groups(static_cast<int>(id.task.group)).barrier());
  }

  /// Whether the scheduler had a right to stop it, and stored that it did. A restore may have wiped
  /// out the order, and the job's description too. The order can come until `heard_by`, the latest
  /// time at which the scheduler heard of its end.
  [[nodiscard]] bool evicted(const Run& run, std::int64_t heard_by = 0) const {
    const auto* attempt = find_or_null(attempts_, run.id);
    const bool may_be = seen_.preemption || run.in_gang;
    return may_be && ((attempt != nullptr && attempt->has_eviction()) ||
                      rolled_back({run.alive.from, std::max(run.alive.to, heard_by)}));
  }

  static bool is_lost(const pb::Attempt& attempt) {
    return attempt.has_result() && attempt.result().outcome() == pb::ContainerResult::UNKNOWN;
  }

  const Observations& seen_;
  std::map<JobId, const pb::JobRecord*> jobs_;
  std::map<JobId, const pb::JobStatus*> statuses_;
  std::map<ContainerId, const pb::Attempt*> attempts_;
};

}  // namespace berth::core
