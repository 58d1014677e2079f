#include "core/scheduler/queues/backlog.hpp"

namespace berth::core {

void Backlog::update(const Job& job) {
  const Reservations& reservations = allocator_.reservations();
  for (const Claimant claimant : job.claimants()) {
    const ClaimantId id{job.id(), claimant};
    PendingClass::Entry entry{job.claims_waiting(claimant)};
    Claim claim = entry.waiting == 0 ? Claim() : job.claim(claimant);
    if (claim.depends_on_siblings()) {
      entry.waiting = 1;
      tie_to_running_tasks(job, claimant, claim);
    }
    for (auto next = reservations.begin(); next != reservations.end();) {
      const auto& [serial, reservation] = *next++;
      if (reservation.owner() != id) continue;
      if (entry.reserved < entry.waiting && reservation.total() == claim.total) {
        ++entry.reserved;
      } else {
        allocator_.unreserve(serial);
      }
    }
    if (entry.waiting == 0) {
      queue_.remove(id);
    } else {
      queue_.set(id, job.priority(), std::move(claim), entry, shares_);
    }
  }
}

void Backlog::tie_to_running_tasks(const Job& job, Claimant claimant, Claim& claim) const {
  for (const auto& name : job.nodes_of(claimant, claim.apart.empty() ? 1 : SIZE_MAX)) {
    const pb::NodeStatus& node = nodes_.at(name).capacity.status();
    claim.together_value = attribute_of(node, claim.together);
    if (!claim.apart.empty()) claim.apart_values_taken.insert(attribute_of(node, claim.apart));
  }
}

void Backlog::reserve(pb::Reservation record) {
  const Job& job = jobs_.at(JobId{record.job()});
  allocator_.reserve(std::move(record), job);
  update(job);
}

void Backlog::revoke(std::uint64_t serial) {
  const JobId owner = allocator_.reservations().at(serial).owner().job;
  allocator_.unreserve(serial);
  update(jobs_.at(owner));
}

}  // namespace berth::core
