#include "core/scheduler/nodes/allocator.hpp"

#include <algorithm>

#include "core/scheduler/api/bounds.hpp"
#include "core/spec/catalog.hpp"

namespace berth::core {

void Allocator::allocate(const Job& job, const pb::Attempt& attempt) {
  const pb::Assignment& assignment = attempt.assignment();
  const ContainerId id = id_of(assignment);
  NodeEntry& node = nodes_.edit_room(attempt.node());
  node.capacity.remove(id);
  node.capacity.add_container(assignment);
  peer_charges_.drop(id);
  note_peers(node, id.job, txn_.now().wall_ms);
  // A task in an executor is covered by the executor's charge.
  if (!job.has_executor_of(assignment)) {
    ledger_.open(job.account(), assignment, stay_of(job, attempt), shares_);
    if (is_leaving(job, id)) ledger_.note_leaving(id);
  }
  offer(node);
}

void Allocator::allocate(const Job& job, const pb::Executor& executor) {
  const pb::Assignment& assignment = executor.slot().assignment();
  NodeEntry& node = nodes_.edit_room(executor.slot().node());
  node.capacity.add_executor(assignment);
  ledger_.open(job.account(), assignment, {executor.assigned_at()}, shares_);
  if (is_leaving(job, id_of(executor))) ledger_.note_leaving(id_of(executor));
  offer(node);
}

void Allocator::allocate_again(const Job& job, const pb::Attempt& given_up) {
  ledger_.refund(job.account(), given_up.assignment(), given_up.assigned_at(),
                 given_up.result().ended_at(), shares_);
  allocate(job, *job.open_attempt(id_of(given_up.assignment())));
  if (!given_up.assignment().peers().empty())
    peer_charges_.note_return(job.id(), given_up.node(), given_up.result().ended_at());
}

void Allocator::resize(const pb::Attempt& attempt) {
  NodeEntry& node = nodes_.edit_room(attempt.node());
  vacate(node, id_of(attempt.assignment()));
  node.capacity.add_container(attempt.assignment());
  ledger_.resize(attempt.assignment(), shares_);
  note_peers(node, id_of(attempt.assignment()).job, txn_.now().wall_ms);
  offer_freed(node);
}

void Allocator::free(const std::string& node, ContainerId id, std::int64_t ended_at) {
  NodeEntry& entry = nodes_.edit_room(node);
  note_peers(entry, id.job, ended_at);
  vacate(entry, id);
  // The devices that its peers keep are charged anew from its start, as they would be at a restart.
  if (const pb::Assignment* kept = entry.capacity.find(id)) ledger_.leave_out(*kept, shares_);
  ledger_.close(id, ended_at, shares_);
  offer_freed(entry);
}

void Allocator::free(const std::string& node, ExecutorId id, std::int64_t ended_at) {
  ledger_.close(id, ended_at, shares_);
  NodeEntry& entry = nodes_.edit_room(node);
  entry.capacity.remove(id);
  note_peers(entry, id.job, ended_at);
  offer_freed(entry);
}

void Allocator::stop_charging(const std::string& node, ContainerId id) {
  ledger_.close(id, 0, shares_);
  note_peers(nodes_.at(node), id.job, 0);
  offer(nodes_.edit_room(node));
}

void Allocator::note_leaving(HolderId id) {
  ledger_.note_leaving(id);
  peer_charges_.note_leaving(id.job());
}

void Allocator::note_peers(const NodeEntry& node, JobId job, std::int64_t at) {
  if (node.capacity.has_peers(job)) peer_charges_.note_change(job, node.name(), at);
}

void Allocator::count_reported(const std::string& node, const pb::Assignment& assignment) {
  NodeEntry& entry = nodes_.edit_room(node);
  const ContainerId id = id_of(assignment);
  vacate(entry, id);
  entry.capacity.add_container(bounded_by(entry.capacity, assignment));
  offer_freed(entry);
}

void Allocator::uncount_reported(const std::string& node, ContainerId id) {
  NodeEntry& entry = nodes_.edit_room(node);
  vacate(entry, id);
  offer_freed(entry);
}

/// A container's executor may take another task in its place, even if its job no longer counts it.
void Allocator::vacate(NodeEntry& node, ContainerId id) {
  const pb::Assignment* assignment = node.capacity.find(id);
  if (assignment == nullptr) return;
  const auto note_executor = [&](const pb::Assignment& task) {
    if (const auto executor = executor_of(task)) txn_.agenda().executors[id.job].insert(*executor);
  };
  note_executor(*assignment);
  std::ranges::for_each(assignment->peers(), note_executor);
  node.capacity.remove(id);
}

void Allocator::load(const pb::Reservation& record, const Job& job) {
  last_serial_ = std::max(last_serial_, record.serial());
  const Reservation& reservation =
      reservations_.try_emplace(record.serial(), record, job.account(), job.priority())
          .first->second;
  count_in_shares(reservation, 1);
  for (const auto& name : reservation.nodes()) {
    NodeEntry& node = nodes_.edit_room(name);
    node.reservations.insert(record.serial());
    offer(node);
  }
}

void Allocator::reserve(pb::Reservation record, const Job& job) {
  record.set_serial(last_serial_ + 1);
  load(record, job);
  *put(txn_.writes()).mutable_reservation() = std::move(record);
}

void Allocator::unreserve(std::uint64_t serial) {
  const auto entry = reservations_.extract(serial);
  const Reservation& reservation = entry.mapped();
  erase(txn_.writes()).mutable_reservation()->set_serial(serial);
  count_in_shares(reservation, -1);
  ++reservations_ended_;
  for (const auto& name : reservation.nodes()) {
    NodeEntry& node = nodes_.edit_room(name);
    node.reservations.erase(serial);
    node.capacity.give(reservation.set_aside_on(name));
    offer_freed(node);
  }
}

void Allocator::lend(std::uint64_t serial, const Plan& plan,
                     const std::vector<HolderId>& borrowers) {
  Reservation& reservation = reservations_.at(serial);
  for (std::size_t i = 0; i < borrowers.size(); ++i) {
    if (!reservation.is_on(plan[i].node())) continue;
    reservation.add_borrower(borrowers[i]);
    offer(nodes_.edit_room(plan[i].node()));
  }
  *put(txn_.writes()).mutable_reservation() = reservation.record();
}

std::vector<std::string> Allocator::nodes_newly_lent() {
  std::vector<std::string> names;
  for (auto& [serial, reservation] : reservations_) {
    if (reservation.has_run_out_of_patience(txn_.now().wall_ms))
      std::ranges::copy(reservation.nodes(), std::back_inserter(names));
  }
  return names;
}

const Reservation* Allocator::reservation_of(ClaimantId id) const {
  const auto found =
      std::ranges::find(reservations_, id, [](const auto& entry) { return entry.second.owner(); });
  return found == reservations_.end() ? nullptr : &found->second;
}

/// Room that is being preempted is as good as held.
void Allocator::count_in_shares(const Reservation& reservation, std::int64_t sign) {
  if (reservation.record().preempting()) {
    shares_.count_held(reservation.account(), reservation.total(), sign);
  } else {
    shares_.count_reserved(reservation.account(), reservation.total(),
                           reservation.priority().shared, sign);
  }
}

void Allocator::edit_node(const std::string& name, const NodeTable::RecordEdit& edit) {
  nodes_.edit_record(name, edit);
  refresh(nodes_.edit_room(name));
}

/// A node that comes online is offered once it has given its status.
void Allocator::set_online(const std::string& name, bool online) {
  nodes_.edit_room(name).online = online;
  if (!online) policy_.withdraw(name);
}

void Allocator::remove_node(const std::string& name) {
  shares_.count_node(nodes_.at(name).capacity.status(), -1);
  ++nodes_version_;
  nodes_.remove(name);
}

void Allocator::refresh_nodes() {
  ++nodes_version_;
  for (const auto& [name, node] : nodes_.all()) refresh(nodes_.edit_room(name));
}

void Allocator::refresh(NodeEntry& node) {
  policy_.withdraw(node.name());
  shares_.count_node(node.capacity.status(), -1);
  node.capacity.set_status(effective_status(shares_.settings(), node.record));
  shares_.count_node(node.capacity.status(), 1);
  ++nodes_version_;
  for (const auto& [id, executor] : node.capacity.executors())
    txn_.agenda().executors[id.job].insert(id);
  offer_freed(node);
}

void Allocator::offer(NodeEntry& node) {
  Reservation::Uncounted uncounted;
  for (const auto serial : node.reservations)
    reservations_.at(serial).set_aside(node.name(), node.capacity, ledger_, uncounted);
  if (node.takes_work()) {
    policy_.offer(node.name(), node.capacity);
  } else {
    policy_.withdraw(node.name());
  }
}

void Allocator::offer_freed(NodeEntry& node) {
  offer(node);
  txn_.note_room_on(node.name());
}

}  // namespace berth::core
