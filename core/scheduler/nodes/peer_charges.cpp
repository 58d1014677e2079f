#include "core/scheduler/nodes/peer_charges.hpp"

namespace berth::core {

Ledger::Stay stay_of(const Job& job, const pb::Attempt& attempt) {
  const pb::JobSpec& spec = job.spec();
  if (spec.time_limit_ms() == 0) return {attempt.assigned_at()};
  return {attempt.assigned_at(), attempt.assigned_at() + spec.time_limit_ms() + spec.grace_ms()};
}

bool is_leaving(const Job& job, HolderId id) {
  if (job.status().stop().has_grace_ms()) return true;
  if (const auto container = id.container()) return job.open_attempt(*container)->has_eviction();
  const auto executor = id.executor();
  return executor && job.executors().at(*executor).evicted();
}

void PeerCharges::note_change(JobId job, const std::string& node, std::int64_t at) {
  jobs_[job].changes[node].at = at;
}

void PeerCharges::note_return(JobId job, const std::string& node, std::int64_t at) {
  jobs_[job].changes[node] = {at, true};
}

void PeerCharges::note_leaving(JobId job) {
  if (const auto found = jobs_.find(job); found != jobs_.end())
    found->second.leaving_changed = true;
}

void PeerCharges::drop(ContainerId id) {
  const auto found = jobs_.find(id.job);
  if (found == jobs_.end()) return;
  for (auto& [node, keepers] : found->second.charged) {
    if (keepers.erase(id) > 0) ledger_.close(id, 0, shares_);
  }
}

void PeerCharges::settle(const Job& job) {
  const auto found = jobs_.find(job.id());
  if (found == jobs_.end()) return;
  auto& [charged, changes, leaving_changed] = found->second;
  if (std::exchange(leaving_changed, false)) {
    for (const auto& [node, keepers] : charged) changes.try_emplace(node);
  }
  for (const auto& [node, change] : std::exchange(changes, {})) {
    Keepers& keepers = charged[node];
    keepers = settle_on(job, node, change, std::move(keepers));
    if (keepers.empty()) charged.erase(node);
  }
  if (charged.empty()) jobs_.erase(found);
}

PeerCharges::Keepers PeerCharges::settle_on(const Job& job, const std::string& node, Change change,
                                            Keepers before) {
  Keepers now;
  for (const pb::Assignment* held : nodes_.at(node).capacity.containers_of(job.id())) {
    const ContainerId keeper = id_of(*held);
    const pb::Attempt* attempt = job.open_attempt(keeper);
    if (attempt == nullptr || attempt->node() != node) continue;
    for (const pb::Assignment& peer : attempt->assignment().peers()) {
      const ContainerId id = id_of(peer);
      if (job.open_attempt(id) != nullptr || job.has_executor_of(peer) ||
          !now.emplace(id, keeper).second)
        continue;
      if (before.erase(id) > 0) {
        ledger_.close(id, 0, shares_);
      } else if (change.is_return) {
        ledger_.refund(job.account(), peer, attempt->assigned_at(), change.at, shares_);
      }
      ledger_.open(job.account(), peer, stay_of(job, *attempt), shares_);
      if (is_leaving(job, keeper)) ledger_.note_leaving(id);
    }
  }
  for (const auto& [id, keeper] : before) ledger_.close(id, change.at, shares_);
  return now;
}

std::optional<ContainerId> PeerCharges::keeper_of(ContainerId id) const {
  const auto found = jobs_.find(id.job);
  if (found == jobs_.end()) return std::nullopt;
  for (const auto& [node, keepers] : found->second.charged) {
    if (const auto keeper = keepers.find(id); keeper != keepers.end()) return keeper->second;
  }
  return std::nullopt;
}

}  // namespace berth::core
