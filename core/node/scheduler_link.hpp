#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/model/link.hpp"
#include "core/node/node_actions.hpp"

namespace berth::core {

/// The node's side of its connection to the scheduler.
///
/// Invariant: at most one connection is open, and its messages are delivered once and in order.
/// After a gap or a long silence it is closed. Nothing is queued while there is no connection,
/// because the hello that begins the next one carries the node's whole state.
class SchedulerLink {
 public:
  /// The new connection takes the place of any earlier one.
  void open(ConnectionId connection, std::uint64_t epoch, Now now);
  void note_closed(ConnectionId connection);
  [[nodiscard]] bool is_open(ConnectionId connection) const;

  /// Returns whether the node should act on the message.
  bool accept(ConnectionId connection, const pb::Envelope& envelope, Now now, NodeStep& step);
  void send(pb::Envelope envelope, NodeStep& step);

  void close_if_silent(Now now, NodeStep& step);
  void send_heartbeat(NodeStep& step);

  /// These two log and report the answer to a hello. A refusal that repeats is told only once.
  void note_welcome(const pb::Welcome& welcome, NodeStep& step);
  void note_refusal(const pb::Failure& refusal, NodeStep& step);

 private:
  void close(std::string_view why, Remedy remedy, NodeStep& step);

  std::optional<Link> link_;
  Duration last_heard_{0};
  std::string last_refusal_;
};

}  // namespace berth::core
