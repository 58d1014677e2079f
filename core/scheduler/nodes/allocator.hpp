#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/scheduler/dispatch/reservation.hpp"
#include "core/scheduler/jobs/job.hpp"
#include "core/scheduler/nodes/node_table.hpp"
#include "core/scheduler/nodes/peer_charges.hpp"
#include "core/scheduler/packing/placement.hpp"
#include "core/scheduler/queues/ledger.hpp"

namespace berth::core {

/// The reservations by their serials, and so from the oldest on.
using Reservations = std::map<std::uint64_t, Reservation>;

/// The only class that takes or gives back room. After each of its calls these all agree: the
/// nodes' capacities, what the reservations set aside, the ledger, the queues' shares, and what the
/// placement policy has been offered. Room that becomes free is noted for the next scheduling pass.
class Allocator {
 public:
  Allocator(Transaction& txn, NodeTable& nodes, Shares& shares, PlacementPolicy& policy)
      : txn_(txn), nodes_(nodes), shares_(shares), policy_(policy) {}

  // ---- Attempts and executors, which are charged to their jobs' accounts ----

  /// It replaces whatever the node has reported under the same id.
  void allocate(const Job& job, const pb::Attempt& attempt);
  void allocate(const Job& job, const pb::Executor& executor);

  /// For an attempt that was given up and is open again. It is charged from its start, as it would
  /// be after a restart, so what its end had added to the usage is taken back.
  void allocate_again(const Job& job, const pb::Attempt& given_up);

  /// Follows a report of an open attempt that has given some of its devices up.
  void resize(const pb::Attempt& attempt);

  void free(const std::string& node, ContainerId id, std::int64_t ended_at);
  void free(const std::string& node, ExecutorId id, std::int64_t ended_at);

  /// Ends the charge without counting any usage. The container keeps its room.
  void stop_charging(const std::string& node, ContainerId id);

  /// For one that has been told to stop, and will be killed if it does not.
  void note_leaving(HolderId id);

  /// Makes the charges for the devices that peers keep follow the calls above. It is due once the
  /// job itself shows what those calls were about.
  void settle_peers(const Job& job) { peer_charges_.settle(job); }

  // ---- Containers as their nodes report them, which changes no charge ----

  void count_reported(const std::string& node, const pb::Assignment& assignment);
  void uncount_reported(const std::string& node, ContainerId id);

  // ---- Reservations. The Backlog keeps the waiting work in step with them ----

  void load(const pb::Reservation& record, const Job& job);
  /// Gives the record its serial.
  void reserve(pb::Reservation record, const Job& job);
  void unreserve(std::uint64_t serial);

  /// Records that the holders of the plan's slots borrow from the reservation, where they are on
  /// its nodes.
  void lend(std::uint64_t serial, const Plan& plan, const std::vector<HolderId>& borrowers);

  /// The nodes of the reservations that lend to more jobs than at the last call, as time has
  /// passed.
  std::vector<std::string> nodes_newly_lent();

  // ---- Nodes ----

  /// Changes a node's status, drains or labels.
  void edit_node(const std::string& name, const NodeTable::RecordEdit& edit);
  void set_online(const std::string& name, bool online);
  void remove_node(const std::string& name);

  /// Follows a start, or a change to the settings or the disk.
  void refresh_nodes();

  // ---- Usage ----

  void load(const pb::Usage& usage) { ledger_.load(usage); }
  void write_changes() { ledger_.flush(txn_.writes()); }

  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  [[nodiscard]] const PeerCharges& peer_charges() const { return peer_charges_; }
  [[nodiscard]] const Reservations& reservations() const { return reservations_; }
  /// The oldest of the group's, or null.
  [[nodiscard]] const Reservation* reservation_of(ClaimantId id) const;

  /// Counts the changes to the nodes themselves and to the settings.
  [[nodiscard]] std::uint64_t nodes_version() const { return nodes_version_; }
  /// Counts the reservations that have ended.
  [[nodiscard]] std::uint64_t reservations_ended() const { return reservations_ended_; }

 private:
  void refresh(NodeEntry& node);
  void offer(NodeEntry& node);
  void offer_freed(NodeEntry& node);
  void vacate(NodeEntry& node, ContainerId id);
  void note_peers(const NodeEntry& node, JobId job, std::int64_t at);
  void count_in_shares(const Reservation& reservation, std::int64_t sign);

  Transaction& txn_;
  NodeTable& nodes_;
  Shares& shares_;
  PlacementPolicy& policy_;
  Ledger ledger_;
  PeerCharges peer_charges_{nodes_, ledger_, shares_};
  Reservations reservations_;
  std::uint64_t last_serial_ = 0;
  std::uint64_t nodes_version_ = 1;
  std::uint64_t reservations_ended_ = 0;
};

}  // namespace berth::core
