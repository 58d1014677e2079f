#include "core/scheduler/consistency.hpp"

#include <algorithm>
#include <optional>
#include <set>

namespace berth::core {
namespace {

/// What an open attempt or an executor should have, going by its job.
struct Holding {
  const Job* job = nullptr;
  const std::string* node = nullptr;
  const pb::Assignment* assignment = nullptr;
  Ledger::Stay stay;
  bool is_charged = true;
  /// For an ended task's devices: the first open attempt that lists it as a peer.
  std::optional<ContainerId> keeper;
};

std::vector<Holding> holdings_of(const JobTable& jobs) {
  std::vector<Holding> holdings;
  for (const auto& [job_id, job] : jobs.all()) {
    for (const auto& [id, executor] : job.executors())
      holdings.push_back(
          {&job, &executor.slot().node(), &executor.slot().assignment(), {executor.assigned_at()}});
    std::set<ContainerId> kept;
    for (const auto* attempt : job.open_attempts()) {
      const Duration longest(job.spec().time_limit_ms() + job.spec().grace_ms());
      const std::int64_t since = attempt->assigned_at();
      const Ledger::Stay stay{
          since, job.spec().time_limit_ms() == 0 ? kNoKnownEnd : since + longest.count()};
      const pb::Assignment& own = attempt->assignment();
      holdings.push_back({&job, &attempt->node(), &own, stay, !job.has_executor_of(own)});
      for (const pb::Assignment& peer : own.peers()) {
        if (job.open_attempt(id_of(peer)) == nullptr && kept.insert(id_of(peer)).second) {
          holdings.push_back(
              {&job, &attempt->node(), &peer, stay, !job.has_executor_of(peer), id_of(own)});
        }
      }
    }
  }
  return holdings;
}

bool have_the_same_free(const Room& one, const Room& other) {
  const pb::NodeStatus& status = one.status();
  const auto same_share = [&](const pb::Device& device) {
    return one.free_share(device) == other.free_share(device);
  };
  const auto same_count = [&](const pb::Count& count) {
    return one.free_count(count.name()) == other.free_count(count.name());
  };
  return one.free_cpu() == other.free_cpu() && one.free_memory() == other.free_memory() &&
         std::ranges::all_of(status.devices(), same_share) &&
         std::ranges::all_of(status.counted(), same_count);
}

class Checker {
 public:
  explicit Checker(const ClusterView& view) : view_(view), holdings_(holdings_of(view.jobs)) {}

  std::vector<std::string> run() {
    check_ledger();
    check_shares();
    check_holders();
    for (const auto& [name, node] : view_.nodes.all()) check_room(node);
    check_wait_queue();
    check_job_indexes();
    return std::move(found_);
  }

 private:
  template <class... Args>
  void expect(bool holds, fmt::format_string<Args...> otherwise, Args&&... args) {
    if (!holds) found_.push_back(fmt::format(otherwise, std::forward<Args>(args)...));
  }

  void check_ledger() {
    const Ledger& ledger = view_.allocator.ledger();
    std::size_t charged = 0;
    std::map<std::string, ResourceVector> leaving;
    for (const Holding& holding : holdings_) {
      if (!holding.is_charged) continue;
      ++charged;
      const HolderId id = holder_id_of(*holding.assignment);
      const Ledger::Charge due{holding.job->account(), ResourceVector::of(*holding.assignment),
                               holding.stay,
                               is_leaving(*holding.job, holding.keeper ? *holding.keeper : id)};
      const Ledger::Charge* charge = ledger.find(id);
      expect(charge != nullptr && *charge == due && ledger.ends_by(id) == due.stay.ends_by,
             "the ledger has {} charge for {}", charge == nullptr ? "no" : "a wrong",
             to_string(id));
      leaving[due.account.queue].add(due.amounts, due.leaving ? 1 : 0);
    }
    expect(ledger.size() == charged, "the ledger has {} charges, and should have {}", ledger.size(),
           charged);
    for (const auto& [queue, amounts] : leaving)
      expect(ledger.leaving(queue) == amounts, "the ledger is wrong about what is leaving queue {}",
             queue);
  }

  void check_shares() {
    Shares due;
    due.configure(view_.settings());
    for (const auto& [name, node] : view_.nodes.all()) due.count_node(node.capacity.status(), 1);
    for (const Holding& holding : holdings_) {
      if (holding.is_charged)
        due.count_held(holding.job->account(), ResourceVector::of(*holding.assignment), 1);
    }
    for (const auto& [serial, reservation] : view_.reservations()) {
      if (reservation.record().preempting()) {
        due.count_held(reservation.account(), reservation.total(), 1);
      } else {
        due.count_reserved(reservation.account(), reservation.total(),
                           reservation.priority().shared, 1);
      }
    }
    expect(view_.shares.counts() == due.counts() && view_.shares.on_nodes() == due.on_nodes(),
           "the shares do not add up to what is held and reserved");
  }

  void check_holders() {
    std::size_t executors = 0;
    for (const Holding& holding : holdings_) {
      const HolderId id = holder_id_of(*holding.assignment);
      const Capacity& capacity = view_.nodes.at(*holding.node).capacity;
      const pb::Assignment* found = capacity.find(id);
      // Under a kept id there may still be a container that was given up, with more than devices.
      // Nothing is kept for a peer whose devices a repair has taken.
      const bool has_room = holding.keeper
                                ? found != nullptr || holding.assignment->devices().empty()
                                : found != nullptr && ResourceVector::of(*found) ==
                                                          ResourceVector::of(*holding.assignment);
      expect(has_room, "{} does not have its room on {}", to_string(id), *holding.node);
      executors += id.executor() ? 1 : 0;
    }
    for (const auto& [name, node] : view_.nodes.all())
      executors -= node.capacity.executors().size();
    expect(executors == 0, "a node has room for an executor that no job has");
  }

  void check_room(const NodeEntry& node) {
    Capacity due;
    due.set_status(node.capacity.status());
    for (const auto& [id, assignment] : node.capacity.executors()) due.add_executor(assignment);
    for (const auto& [id, assignment] : node.capacity.containers()) due.add_container(assignment);
    std::set<std::uint64_t> serials;
    Reservation::Uncounted uncounted;
    for (const auto& [serial, reservation] : view_.reservations()) {
      if (!reservation.is_on(node.name())) continue;
      serials.insert(serial);
      Reservation anew(reservation.record(), reservation.account(), reservation.priority());
      anew.set_aside(node.name(), due, view_.allocator.ledger(), uncounted);
    }
    expect(node.reservations == serials, "{} has a wrong list of reservations", node.name());
    expect(have_the_same_free(node.capacity, due),
           "the free room on {} does not follow from its holders", node.name());
  }

  void check_wait_queue() {
    std::map<ClaimantId, std::uint32_t> reserved;
    for (const auto& [serial, reservation] : view_.reservations()) ++reserved[reservation.owner()];
    std::size_t groups = 0;
    for (const auto& [job_id, job] : view_.jobs.all()) {
      for (const Claimant claimant : job.claimants()) {
        if (job.claims_waiting(claimant) == 0) continue;
        ++groups;
        const ClaimantId id{job_id, claimant};
        const auto own = reserved.extract(id);
        check_entry(job, id, own ? own.mapped() : 0);
      }
    }
    for (const auto& [key, pending] : view_.queue.classes()) groups -= pending.entries.size();
    expect(groups == 0, "the wait queue has another number of groups than the jobs have waiting");
    for (const auto& [id, count] : reserved)
      expect(false, "job {} has a reservation, and does not wait", number(id.job));
  }

  void check_entry(const Job& job, ClaimantId id, std::uint32_t reserved) {
    const Claim claim = job.claim(id.claimant);
    const PendingClass::Entry due{claim.depends_on_siblings() ? 1 : job.claims_waiting(id.claimant),
                                  reserved};
    const PendingClass* pending = view_.queue.class_of(id);
    const PendingClass::Position position{-job.priority(), id};
    expect(pending != nullptr && pending->claim.key() == claim.key() &&
               pending->entries.contains(position) && pending->entries.at(position) == due &&
               due.reserved <= due.waiting,
           "the wait queue is wrong about group {} of job {}", to_string(id.claimant),
           number(id.job));
  }

  void check_job_indexes() {
    std::map<std::string, JobTable::Footprint> footprints;
    std::map<std::string, JobTable::PriorityCounts> priorities;
    for (const auto& [id, job] : view_.jobs.all()) {
      JobTable::Footprint& footprint = footprints[job.account().user];
      ++footprint.jobs;
      footprint.bytes += job.bytes() + job.queue_memory();
      ++priorities[job.account().queue][job.priority()];
      expect(view_.jobs.open_pools().contains(id) == job.is_open(),
             "the list of open pools is wrong about job {}", number(id));
    }
    for (const auto& [user, footprint] : footprints)
      expect(view_.jobs.footprint_of(user) == footprint, "the footprint of {} is wrong", user);
    expect(view_.jobs.priorities() == priorities, "the counts of the jobs' priorities are wrong");
  }

  const ClusterView& view_;
  std::vector<Holding> holdings_;
  std::vector<std::string> found_;
};

}  // namespace

std::vector<std::string> find_inconsistencies(const ClusterView& view) {
  return Checker(view).run();
}

}  // namespace berth::core
