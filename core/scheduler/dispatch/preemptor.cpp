#include "core/scheduler/dispatch/preemptor.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/feasibility.hpp"
#include "core/scheduler/dispatch/victims.hpp"

namespace berth::core {
namespace {

/// These bound the work of one event. A class whose search has failed pauses for as many ticks as
/// it takes to give all others theirs.
constexpr std::size_t kMaxSearches = 64;
constexpr std::size_t kMaxPreempting = 256;

}  // namespace

void Preemptor::preempt(const std::vector<PendingClass*>& classes) {
  RankOrder order;
  for (PendingClass* pending : classes) {
    if (pending->blocked && pending->preempts_from <= view_.now.uptime) order.add(*pending);
  }
  std::size_t searches = 0;
  while (searches < kMaxSearches && view_.reservations().size() < kMaxPreempting) {
    PendingClass* pending = order.next();
    if (pending == nullptr) break;
    const auto rank = first_unserved(*pending);
    if (!rank || !could_ever_start(view_, *pending)) continue;
    if (preempt_for(pending->claim, *rank, searches)) {
      order.add(*pending);
    } else {
      pending->preempts_from =
          view_.now.uptime + std::chrono::seconds(1 + (classes.size() / kMaxSearches));
    }
  }
}

/// The first group with a claim for which nothing has been stopped yet. It may have an ordinary
/// reservation.
std::optional<Rank> Preemptor::first_unserved(const PendingClass& pending) const {
  for (const auto& [position, entry] : pending.entries) {
    const ClaimantId id = position.second;
    const auto served = std::ranges::count_if(view_.reservations(), [&](const auto& other) {
      return other.second.owner() == id && other.second.record().preempting();
    });
    if (std::cmp_less(served,
                      std::min(entry.waiting, view_.jobs.at(id.job).claims_of_use(id.claimant))))
      return pending.rank_of(position);
  }
  return std::nullopt;
}

bool Preemptor::preempt_for(const Claim& claim, const Rank& rank, std::size_t& searches) {
  const Reservations& reservations = view_.reservations();
  const auto own = std::ranges::find_if(reservations, [&](const auto& entry) {
    return entry.second.owner() == rank.id && !entry.second.record().preempting();
  });
  // An ordinary reservation counts against the limits already, and would be replaced.
  const auto beside = own == reservations.end() ? Shares::Beside::promised : Shares::Beside::held;
  VictimFilter victims(view_, claim, rank);
  if (!victims.may_preempt() || view_.shares.exceeded(claim, beside)) return false;
  ++searches;

  Serials ignored = outranked_by(view_, claim, rank);
  if (own != reservations.end()) ignored.push_back(own->first);
  const auto make_candidate = [&](const NodeEntry& node) {
    return victims.candidate_for(node, ignored);
  };
  const auto vacancy = search_.find(claim, make_candidate, Goal::fewest, victims.allowance());
  if (!vacancy) return false;

  reserver_.reserve(rank.id, *vacancy, ignored, true);
  for (const HolderId id : vacancy->leaving) {
    const bool same_queue = view_.jobs.at(id.job()).account().queue == claim.account.queue;
    evict(id, same_queue ? ending::preempted_for_priority(rank.id.job, rank.priority().own)
                         : ending::preempted_for_guarantee(rank.id.job, claim.account.queue));
  }
  return true;
}

void Preemptor::evict(HolderId id, const EndReason& reason) {
  // The devices of a task that has ended are free once its peers have gone.
  if (const auto task = id.container())
    id = allocator_.peer_charges().keeper_of(*task).value_or(*task);
  if (is_leaving(view_.jobs.at(id.job()), id)) return;
  const Duration grace = view_.settings().preemption.grace;
  editor_.edit(id.job(), [&](Job& job) {
    if (const auto executor = id.executor()) {
      job.evict_executor(*executor, txn_.writes());
      allocator_.note_leaving(id);
      const NodeEntry& node = view_.nodes.at(job.executors().at(*executor).slot().node());
      for (const auto* task : node.capacity.tasks_in(*executor))
        job.evict(id_of(*task), reason, grace, txn_.writes());
    } else {
      job.evict(*id.container(), reason, grace, txn_.writes());
    }
    txn_.log(fmt::format("{} {} is {}", id.executor() ? "executor" : "container", to_string(id),
                         reason.text));
  });
}

}  // namespace berth::core
