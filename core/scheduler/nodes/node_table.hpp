#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "base/indexed_map.hpp"
#include "core/model/capacity.hpp"
#include "core/scheduler/nodes/node_sizes.hpp"
#include "core/scheduler/transaction.hpp"

namespace berth::core {

/// Whether a node takes new work. If several reasons against it hold, the first one counts.
enum class Availability : std::uint8_t { open, offline, drained, disk_full, faulty, discovering };

/// One node as the scheduler knows it.
struct NodeEntry {
  pb::NodeRecord record;  ///< It keeps the status as the node gave it.
  /// Its status has the drains and labels applied. It holds the open attempts and executors that
  /// were assigned here, whatever else the node says is running, and what reservations set aside.
  Capacity capacity;
  std::set<std::uint64_t> reservations;  ///< The serials of those that are on this node.
  bool online = false;

  [[nodiscard]] const std::string& name() const { return record.name(); }
  [[nodiscard]] Availability availability() const;
  [[nodiscard]] bool takes_work() const { return availability() == Availability::open; }

  /// Whether what it says of its devices is current, so that work may be judged by that.
  [[nodiscard]] bool has_reported() const { return online && !record.status().discovering(); }

  /// The order that drains the whole node, or null.
  [[nodiscard]] const pb::DrainOrder* drain() const;
};

/// The known nodes. A change to a node's record is written with the event that made it, and the
/// index of sizes always agrees with the records.
class NodeTable {
 public:
  using Nodes = IndexedMap<std::string, NodeEntry>;
  using RecordEdit = std::function<void(pb::NodeRecord&)>;

  explicit NodeTable(Transaction& txn) : txn_(txn) {}

  [[nodiscard]] const Nodes& all() const { return nodes_; }
  [[nodiscard]] const NodeEntry& at(const std::string& name) const { return nodes_.at(name); }
  [[nodiscard]] const NodeEntry* find(const std::string& name) const;
  [[nodiscard]] const NodeSizes& sizes() const { return sizes_; }

  void load(const pb::NodeRecord& record);

  /// Adds a node that has said hello, or takes note of a known one's new connection. Returns
  /// whether the hello comes from the state folder that had this name before.
  bool admit(const pb::NodeHello& hello, std::uint64_t epoch);
  void confirm(const std::string& name, std::uint64_t incarnation);
  void remove(const std::string& name);

  /// The list of containers whose results no longer count. They are killed if the node has them.
  void add_given_up(const std::string& name, ContainerId id);
  void remove_given_up(const std::string& name, ContainerId id);
  std::set<ContainerId> take_given_up(const std::string& name);

  /// This comes every few seconds from every node, and is worth neither a write nor a placement.
  void note_telemetry(const std::string& name, const pb::NodeTelemetry& telemetry);

  /// These two are for the Allocator, which keeps a node's capacity in step with its record.
  void edit_record(const std::string& name, const RecordEdit& edit);
  NodeEntry& edit_room(const std::string& name) { return nodes_.at(name); }

  void write_changes();

 private:
  pb::NodeRecord& changed(const std::string& name);

  Transaction& txn_;
  Nodes nodes_;
  std::map<std::string, pb::NodeRecord> removed_;  // Those that had containers given up.
  NodeSizes sizes_;
};

std::set<ContainerId> given_up_by(const pb::NodeRecord& record);

}  // namespace berth::core
