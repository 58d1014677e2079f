#pragma once

#include <map>
#include <optional>

#include "tools/berth-sim/faults/world.hpp"

namespace berth::sim {

using core::ConnectionId;

/// A process at one end of connections.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  virtual void on_message(ConnectionId connection, pb::Envelope envelope) = 0;
  virtual void on_closed(ConnectionId connection) = 0;
};

/// Connections between the nodes and the scheduler. They keep order unless told to misbehave.
class Network {
 public:
  enum class MessageFault : std::uint8_t { lost, late, repeated };

  /// No message takes longer.
  static constexpr Duration kLongestDelay = 4s;

  explicit Network(World& world) : world_(world) {}

  /// Clients get their ids here too, although their messages do not pass through the network.
  ConnectionId new_id() { return ConnectionId{++last_id_}; }

  /// Gives nothing while the node is cut off.
  std::optional<ConnectionId> connect(Endpoint& node, Endpoint& scheduler) {
    if (is_cut_off(node)) return std::nullopt;
    const ConnectionId id = new_id();
    connections_[id] = {&node, &scheduler};
    return id;
  }

  void send(const Endpoint& from, core::Send message) {
    const auto found = connections_.find(message.connection);
    if (found == connections_.end() || is_cut_off(*found->second.node)) return;
    Connection& connection = found->second;
    Endpoint& to = connection.peer_of(from);
    const auto fault = planned_faults_.empty() || !world_.one_in(4) ? std::nullopt : take_fault();
    if (fault && fault != MessageFault::lost) deliver(to, message, world_.up_to(kLongestDelay));
    if (!fault || fault == MessageFault::repeated) {
      deliver(to, std::move(message), in_order(connection, from));
    }
  }

  /// The peer may not be told, and then notices only by its timeout.
  void close(Endpoint& by, ConnectionId id) {
    auto entry = connections_.extract(id);
    world_.after(1ms, [&by, id] { by.on_closed(id); });
    if (!entry || is_cut_off(*entry.mapped().node) || world_.one_in(10)) return;
    world_.after(in_order(entry.mapped(), by),
                 [&peer = entry.mapped().peer_of(by), id] { peer.on_closed(id); });
  }

  void close_all(Endpoint& by) {
    for (const auto& [id, connection] : std::map(connections_)) {
      if (connection.node == &by || connection.scheduler == &by) close(by, id);
    }
  }

  /// Applies the fault to one of the next few messages.
  void plan(MessageFault fault) { planned_faults_.push_back(fault); }

  void partition(const Endpoint& node, Duration time) {
    cut_off_until_[&node] = std::max(cut_off_until_[&node], world_.now() + time.count());
  }

 private:
  struct Connection {
    Endpoint* node = nullptr;
    Endpoint* scheduler = nullptr;
    std::array<std::int64_t, 2> last_arrivals{};

    [[nodiscard]] Endpoint& peer_of(const Endpoint& end) const {
      return &end == node ? *scheduler : *node;
    }
    std::int64_t& busy_until(const Endpoint& from) { return last_arrivals[&from == node ? 0 : 1]; }
  };

  bool is_cut_off(const Endpoint& node) { return cut_off_until_[&node] > world_.now(); }

  /// A delay that does not overtake what was sent before.
  Duration in_order(Connection& connection, const Endpoint& from) {
    auto& arrival = connection.busy_until(from);
    arrival = std::max(arrival, world_.now() + world_.latency().count());
    return Duration(arrival - world_.now());
  }

  std::optional<MessageFault> take_fault() {
    const MessageFault fault = planned_faults_.back();
    planned_faults_.pop_back();
    return fault;
  }

  void deliver(Endpoint& to, core::Send sent, Duration delay) {
    world_.after(delay, [&to, message = std::move(sent)]() mutable {
      to.on_message(message.connection, std::move(message.envelope));
    });
  }

  World& world_;
  std::uint64_t last_id_ = 0;
  std::map<ConnectionId, Connection> connections_;
  std::map<const Endpoint*, std::int64_t> cut_off_until_;
  std::vector<MessageFault> planned_faults_;
};

}  // namespace berth::sim
