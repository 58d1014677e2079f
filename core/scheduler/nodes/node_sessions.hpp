#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "core/model/link.hpp"
#include "core/scheduler/api/statistics.hpp"
#include "core/scheduler/jobs/job.hpp"
#include "core/scheduler/nodes/allocator.hpp"

namespace berth::core {

/// The connections to the nodes, and how long each node has been silent. A node is online exactly
/// while it has a connection here. Nothing is kept for one that is offline, since its next hello
/// shows what it has missed.
class NodeSessions {
 public:
  NodeSessions(Transaction& txn, Allocator& allocator) : txn_(txn), allocator_(allocator) {}

  /// For a node that the store knows, whose silence counts from the scheduler's start.
  void load(const std::string& node) { file(offline_, node); }
  /// Replaces the node's earlier connection, if it has one.
  void open(const std::string& node, Link link, const Caller& peer);
  void close(const std::string& node, std::string_view why, Remedy remedy = Remedy::none);
  /// For a node that is offline.
  void forget(const std::string& node);

  /// Null unless the connection is a node's.
  [[nodiscard]] const std::string* node_on(ConnectionId connection) const;
  /// Who is at the other end of the node's connection. It is empty while the node is offline.
  [[nodiscard]] const Caller& peer_of(const std::string& node) const {
    return sessions_.at(node).peer;
  }
  [[nodiscard]] std::size_t online_count() const { return online_.size(); }

  /// Returns whether the message is the next in order. A gap closes the connection.
  bool receive(const std::string& node, const pb::Envelope& message);

  // ---- Silence ----

  [[nodiscard]] bool is_silent(const std::string& node) const;
  void close_silent();
  /// An offline node that has been silent for longer than this, if any. It is given only once.
  std::optional<std::string> take_lost(Duration lost_after);
  /// Starts the silence of a node that was lost anew, so that it can be lost again.
  void await_again(const std::string& node);
  /// The offline nodes that are not yet lost, the longest silent first.
  [[nodiscard]] std::vector<std::string> awaited() const;

  // ---- Orders ----

  void send(const std::string& node, pb::Envelope message);
  /// Tells the node which of its devices are drained, so that it can let go of them.
  void send_drains(const pb::NodeRecord& node);
  void launch(const Job& job, const pb::Attempt& attempt);
  void stop(const std::string& node, ContainerId id, const pb::StopOrder& order);
  /// Sends all the stop orders that the job has for the attempt.
  void stop(const Job& job, const pb::Attempt& attempt);
  /// The node no longer has the container's copy of its job's staged files.
  void note_ended(const std::string& node, ContainerId id) {
    sessions_.at(node).has_files.erase(id);
  }

  // ---- Clients' requests that a node answers ----

  void relay(const std::string& node, Query query);
  /// Passes the node's answer on to the client that asked, if any did.
  void relay_answer(const std::string& node, pb::Envelope answer);

  UsageHistory& usage_of(const std::string& node) { return sessions_.at(node).usage; }
  [[nodiscard]] const UsageHistory& usage_of(const std::string& node) const {
    return sessions_.at(node).usage;
  }

 private:
  struct Session {
    std::optional<Link> link;
    Caller peer;
    Duration last_heard{0};
    Duration filed_at{0};                    // Its key in `online_` or `offline_`.
    std::map<std::uint64_t, Query> relayed;  // The requests that it has yet to answer.
    std::set<ContainerId> has_files;         // Those launched with staged files on this connection.
    UsageHistory usage;
  };

  /// Nodes by when they were last heard. So that a heartbeat costs nothing, an online node is filed
  /// again only when it comes up as silent.
  using BySilence = std::set<std::pair<Duration, std::string>>;

  void file(BySilence& nodes, const std::string& node);

  Transaction& txn_;
  Allocator& allocator_;
  std::unordered_map<std::string, Session> sessions_;
  std::unordered_map<ConnectionId, std::string> nodes_by_connection_;
  BySilence online_;
  BySilence offline_;
  std::uint64_t last_relay_id_ = 0;
};

}  // namespace berth::core
