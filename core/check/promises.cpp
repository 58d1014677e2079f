#include "core/check/promises.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/check/excuses.hpp"
#include "core/check/invariants.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

using Runs = std::vector<const Run*>;

enum Promise : std::uint8_t { kOneOwner = 1, kStored, kDisposable, kIsolation, kDoubt };

std::set<std::string> may_open(const Run& run) {
  std::set<std::string> devices;
  for (const auto& [device, share] : run.shares) devices.insert(device);
  for (const auto& [device, share] : run.peers_shares) devices.insert(device);
  return devices;
}

class Checker : Excuses {
 public:
  explicit Checker(const Observations& seen) : Excuses(seen) {
    for (const Run& run : seen.runs) runs_[run.id].push_back(&run);
  }

  std::vector<Breach> check() && {
    check_store("the scheduler's store", seen_.scheduler_records);
    for (const auto& store : seen_.other_stores) check_store(store.name, store.records);
    check_ids();
    check_all_ended();
    check_gangs();
    for (const auto& record : seen_.scheduler_records) check_retries_used(record.task());
    std::map<std::string, Runs> by_node;
    std::map<std::pair<JobId, TaskId>, Runs> by_task;
    for (const Run& run : seen_.runs) {
      check_stored(run);
      check_end(run);
      check_access(run);
      check_peers(run);
      by_node[run.node].push_back(&run);
      if (!retried_unawares(run)) by_task[{run.id.job, run.id.task}].push_back(&run);
    }
    for (auto& [node, runs] : by_node) check_capacity(std::move(runs));
    for (const CleanUp& clean_up : seen_.clean_ups) check_clean_up(clean_up);
    for (auto& [task, runs] : by_task) check_repeats(std::move(runs));
    for (const auto& [id, attempt] : attempts_) check_result(id, *attempt);
    std::vector<Breach> in_order;
    in_order.reserve(breaches_.size());
    for (auto& [promise, what] : breaches_) in_order.push_back({promise, std::move(what)});
    return in_order;
  }

 private:
  template <class... Args>
  void breach(Promise promise, fmt::format_string<Args...> format, Args&&... args) {
    breaches_.emplace(promise, fmt::format(format, std::forward<Args>(args)...));
  }

  /// Harm to a run is laid to doubt if a store forgot about it by then.
  [[nodiscard]] Promise blame(const Run& run, std::int64_t at, Promise otherwise) const {
    const Period so_far{run.alive.from, at};
    const auto restored = [&](const Incident& gap) {
      return contains(so_far, {gap.when.to, gap.when.to});
    };
    return happened_on(run.node, Kind::node_store_lost, so_far) || happened(Kind::restore, restored)
               ? kDoubt
               : otherwise;
  }

  // ---- One owner ----

  void check_store(const std::string& name, const std::vector<pb::Record>& records) {
    for (const auto& violation : find_violations(records)) {
      breach(kOneOwner, "in {}, {}", name, violation);
    }
  }

  /// Names a run's gang by its job and its first group. The attempt is no part of that, since the
  /// members of a gang can have different ones after a restore.
  [[nodiscard]] std::pair<JobId, std::uint32_t> gang_of(const Run& run) const {
    const auto* job = find_or_null(jobs_, run.id.job);
    const bool is_stage = job != nullptr && !job->outline_only() && !job->spec().gang();
    return {run.id.job, is_stage ? run.id.task.group : 0};
  }

  /// A gang none of whose running tasks has a share of the device holds what it keeps for a peer.
  [[nodiscard]] std::int64_t held_by(const Runs& runs, const std::string& device) const {
    std::int64_t total = 0;
    std::map<std::pair<JobId, std::uint32_t>, std::int64_t> kept;  // By gang.
    for (const Run* run : runs) {
      if (const auto share = run->peers_shares.find(device); share != run->peers_shares.end())
        kept[gang_of(*run)] = share->second;
    }
    for (const Run* run : runs) {
      if (const auto share = run->shares.find(device); share != run->shares.end()) {
        total += share->second;
        kept.erase(gang_of(*run));
      }
    }
    for (const auto& [gang, share] : kept) total += share;
    return total;
  }

  void check_capacity(Runs runs) {
    std::ranges::sort(runs, {}, [](const Run* run) { return std::pair(run->alive.from, run); });
    std::map<std::string, Runs> holders;
    for (const Run* run : runs) {
      const auto now = run->alive.from;
      for (const auto& device : may_open(*run)) {
        Runs& all = holders[device];
        std::erase_if(all, [&](const Run* other) { return other->alive.to <= now; });
        all.push_back(run);
        if (const std::int64_t total = held_by(all, device); total > kWhole && all.size() > 1) {
          breach(blame(*all.front(), now, kOneOwner),
                 "{} on {} was held {} times over when {} joined {}", device, run->node,
                 format_amount(total), to_string(run->id), to_string(all.front()->id));
        }
      }
    }
  }

  void check_clean_up(const CleanUp& clean_up) {
    for (const Run& run : seen_.runs) {
      if (run.id.job == clean_up.container.job && run.id.attempt == clean_up.container.attempt &&
          run.node == clean_up.node && run.peers_shares.contains(clean_up.device) &&
          run.alive.from < clean_up.at && clean_up.at < run.alive.to) {
        breach(kOneOwner, "{} was cleaned up after {} while {} could open it", clean_up.device,
               to_string(clean_up.container), to_string(run.id));
      }
    }
  }

  // ---- Acknowledged means stored ----

  void check_ids() {
    std::map<JobId, std::set<std::string>> meanings;
    const auto means = [&](JobId job, const std::string& request) {
      auto& requests = meanings[job];
      if (requests.insert(request).second && requests.size() > 1) {
        breach(kStored, "job {} means {}", number(job), fmt::join(requests, " and "));
      }
    };
    std::map<std::string, const Acknowledgement*> answers;
    for (const auto& answer : seen_.acknowledged) {
      means(answer.job, answer.request);
      const auto* before = std::exchange(answers[answer.request], &answer);
      if (before != nullptr && before->job != answer.job && !rolled_back({before->at, answer.at})) {
        breach(kStored, "{} became job {} and job {}", answer.request, number(before->job),
               number(answer.job));
      }
      const auto* job = find_or_null(jobs_, answer.job);
      if (job == nullptr && !rolled_back({answer.at, answer.at})) {
        breach(kStored, "job {} was acknowledged and is not in the store", number(answer.job));
      }
      if (job != nullptr && !job->outline_only()) means(answer.job, job->spec().name());
    }
    for (const Run& run : seen_.runs) means(run.id.job, run.request);
  }

  void check_stored(const Run& run) {
    const std::string name = to_string(run.id);
    if (!run.stored_first) breach(kStored, "{} started before {} had stored it", name, run.node);
    const auto* attempt = find_or_null(attempts_, run.id);
    const bool behind = rolled_back(run.alive);
    if (behind && !must_be_adopted(run)) return;
    if (attempt == nullptr) {
      breach(behind ? kDoubt : kStored, "{} ran, and the scheduler has no record of it", name);
      return;
    }
    std::map<std::string, std::int64_t> shares;
    for (const auto& device : attempt->assignment().devices()) shares[device.id()] = device.share();
    if (attempt->node() != run.node || shares != run.shares) {
      breach(kStored, "{} ran on another node or other devices than are stored", name);
    }
  }

  // ---- Daemons are disposable ----

  void check_all_ended() {
    for (const auto& record : seen_.scheduler_records) {
      if (record.has_job_status() && !is_finished(record.job_status().state())) {
        breach(kDisposable, "job {} never ended", record.job_status().id());
      }
    }
  }

  /// No crash leaves a gang half placed. After a restore, a part of one may have to run alone.
  void check_gangs() {
    if (rolled_back({0, kNever})) return;
    std::map<ContainerId, std::vector<std::int64_t>>
        rounds;  // By the gang's group and the attempt.
    for (const auto& [id, attempt] : attempts_) {
      if (!in_gang(id)) continue;
      rounds[{id.job, {jobs_.at(id.job)->spec().gang() ? 0 : id.task.group, 0}, id.attempt}]
          .push_back(attempt->assigned_at());
    }
    for (const auto& [round, times] : rounds) {
      const pb::JobSpec& spec = jobs_.at(round.job)->spec();
      const auto size =
          spec.gang() ? task_count(spec) : spec.groups(static_cast<int>(round.task.group)).count();
      if (std::ranges::count(times, times.front()) != size)
        breach(kDisposable, "the gang of {} was not placed as one", to_string(round));
    }
  }

  /// An attempt that its node refused neither fails its task nor costs it a retry.
  void check_retries_used(const pb::Task& task) {
    if (task.state() != pb::FAILED || task.attempts().empty()) return;
    const ContainerId id = id_of(task.attempts().rbegin()->assignment());
    const auto* job = find_or_null(jobs_, id.job);
    const auto* status = find_or_null(statuses_, id.job);
    if (job == nullptr || status == nullptr || job->outline_only() || status->has_stop()) return;
    const auto is_refusal = [](const pb::Attempt& attempt) {
      return attempt.result().outcome() == pb::ContainerResult::REFUSED;
    };
    const auto own = task.attempts_size() - std::ranges::count_if(task.attempts(), is_refusal);
    const pb::Attempt& last = *task.attempts().rbegin();
    if (is_refusal(last) && !last.has_eviction()) {
      breach(kDisposable, "the task of {} failed because its node refused it", to_string(id));
    } else if (!in_gang(id) && std::cmp_less_equal(own, job->spec().retries())) {
      breach(kDisposable, "the task of {} failed with a retry left", to_string(id));
    }
  }

  void check_end(const Run& run) {
    if (run.exit_code || ended_by_reboot(run) || cancelled(run) || given_up(run) || evicted(run) ||
        released_in_haste(run))
      return;
    breach(blame(run, run.alive.to, kDisposable), "{} was killed", to_string(run.id));
  }

  void check_result(ContainerId id, const pb::Attempt& attempt) {
    if (!attempt.has_result()) return;
    const auto& result = attempt.result();
    // There are several only after a release.
    const Runs& runs = runs_[id];
    const auto explains = [&](const Run* run) { return fits(*run, result); };
    if (std::ranges::any_of(runs, explains)) return;
    if (std::ranges::all_of(runs, [&](const Run* run) { return forgotten(*run); }) &&
        fits_no_run(attempt)) {
      return;
    }
    if (is_lost(attempt)) {
      breach(kDisposable, "the exit code of {} was lost: {}", to_string(id), result.reason());
    } else if (result.outcome() == pb::ContainerResult::START_FAILED) {
      breach(kDisposable, "{} was charged with its node's failure: {}", to_string(id),
             result.reason());
    } else {
      breach(kDisposable, "the stored result of {} is not how it ended", to_string(id));
    }
  }

  [[nodiscard]] bool fits(const Run& run, const pb::ContainerResult& result) const {
    switch (result.outcome()) {
      case pb::ContainerResult::UNKNOWN:
        return may_be_lost(run) || forgotten(run);
      case pb::ContainerResult::EXITED:
        return result.has_exit_code() && run.exit_code == result.exit_code();
      case pb::ContainerResult::STOPPED:
        // A job may end by itself just as it is being stopped.
        return !run.exit_code || cancelled(run);
      default:
        return left_no_trace(run);
    }
  }

  [[nodiscard]] bool fits_no_run(const pb::Attempt& attempt) const {
    // Every job's command can be started, so any other failure to start is the node's.
    if (!is_lost(attempt))
      return attempt.result().outcome() == pb::ContainerResult::REFUSED ||
             attempt.result().outcome() == pb::ContainerResult::STOPPED;
    const auto at = attempt.result().ended_at();
    return overdue(attempt.node(), {at, at}) || rolled_back({0, at}) ||
           happened_on(attempt.node(), Kind::reboot, {attempt.assigned_at(), at});
  }

  /// The runs of one task. A release lets it begin afresh, from any attempt.
  void check_repeats(Runs runs) {
    const auto releases_before = [&](const Run* run) {
      return std::ranges::count_if(seen_.incidents, [&](const Incident& incident) {
        return incident.kind == Kind::release && incident.job == run->id.job &&
               incident.when.from <= run->alive.from;
      });
    };
    std::ranges::sort(runs, {}, [&](const Run* run) {
      return std::tuple(releases_before(run), run->id.attempt, run);
    });
    const auto* job = find_or_null(jobs_, runs.front()->id.job);
    std::uint32_t repeats = 0;
    for (std::size_t i = 1; i < runs.size(); ++i) {
      const Run& first = *runs[i - 1];
      const Run& next = *runs[i];
      const std::string name = to_string(first.id);
      if (releases_before(&first) != releases_before(&next)) {
        repeats = 0;
      } else if (left_no_trace(first)) {
        continue;
      } else if (first.id == next.id) {
        breach(kDisposable, "{} started twice", name);
      } else if (next.alive.from < first.alive.to && !given_up(first)) {
        breach(kDisposable, "{} started while {} ran", to_string(next.id), name);
      } else if (first.exit_code == 0 && !may_be_lost(first) && !first.in_gang) {
        breach(kDisposable, "{} started after {} had succeeded", to_string(next.id), name);
      } else if (job != nullptr && !job->outline_only() && !evicted(first, next.alive.from) &&
                 first.exit_code != 0 && ++repeats > job->spec().retries()) {
        breach(kDisposable, "{} started with no retry left", to_string(next.id));
      }
    }
  }

  // ---- Isolation heals ----

  /// What a task may open beside its own is worked out anew from where its gang was placed. After a
  /// restore the store may know only a part of a gang.
  void check_peers(const Run& run) {
    const auto* attempt = find_or_null(attempts_, run.id);
    if (run.in_gang && (attempt == nullptr || rolled_back({0, kNever}))) return;
    std::set<std::string> due;
    for (const auto& [device, share] : run.shares) due.insert(device);
    if (attempt != nullptr && works_in_gang(run.id)) {
      for (auto next = attempts_.lower_bound({run.id.job});
           next != attempts_.end() && next->first.job == run.id.job; ++next) {
        const auto& [id, other] = *next;
        if (id.attempt != run.id.attempt || other->node() != run.node || !works_in_gang(id) ||
            (!jobs_.at(id.job)->spec().gang() && id.task.group != run.id.task.group))
          continue;
        for (const auto& device : other->assignment().devices()) due.insert(device.id());
      }
    }
    if (may_open(run) != due) {
      breach(kIsolation, "{} was given [{}], and its gang's devices there are [{}]",
             to_string(run.id), fmt::join(may_open(run), ", "), fmt::join(due, ", "));
    }
  }

  [[nodiscard]] bool works_in_gang(ContainerId id) const {
    return in_gang(id) && jobs_.at(id.job)->spec().groups(static_cast<int>(id.task.group)).duty() !=
                              pb::GroupSpec::OBSERVER;
  }

  void check_access(const Run& run) {
    const std::set<std::string> allowed = may_open(run);
    for (const Access& access : run.access) {
      const auto wrong = first_wrong_device(allowed, access);
      const auto covers = [&](const Incident& tampering) {
        return tampering.container == run.id && contains(tampering.when, access.when);
      };
      const auto unseen = [&](const Incident& gap) {
        return gap.node == run.node && allowed.empty() &&
               contains(gap.when, {run.alive.from, access.when.to});
      };
      if (!wrong || happened(Kind::rules_tampered, covers) ||
          happened(Kind::devices_unseen, unseen))
        continue;
      breach(kIsolation, "{} could {} {} for {} ms", to_string(run.id),
             allowed.contains(*wrong) ? "not open its own" : "open the foreign", *wrong,
             access.when.to - access.when.from);
      return;
    }
  }

  static std::optional<std::string> first_wrong_device(const std::set<std::string>& allowed,
                                                       const Access& access) {
    for (const auto& device : access.opened) {
      if (!allowed.contains(device)) return device;
    }
    for (const auto& device : allowed) {
      if (!access.opened.contains(device)) return device;
    }
    return std::nullopt;
  }

  std::map<ContainerId, Runs> runs_;
  std::multimap<Promise, std::string> breaches_;
};

}  // namespace

std::string to_string(const Breach& breach) {
  return fmt::format("promise {}: {}", breach.promise, breach.what);
}

std::vector<Breach> find_breaches(const Observations& seen) {
  return Checker(seen).check();
}

}  // namespace berth::core
