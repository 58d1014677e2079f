#pragma once

#include <string>

#include "core/node/node_state.hpp"

namespace berth::core {

/// Stores a node's changes, and tells the scheduler of them.
///
/// Invariant: launches are checked against the same status that the scheduler was last sent.
class Reporter {
 public:
  explicit Reporter(NodeState& state) : state_(state) {}

  /// Sends the node's whole state, which is the first message on every connection.
  void send_hello();

  void store(const Container& container);
  void report(const Container& container);
  void set_note(Container& container, std::string note);

  void publish(DeviceChanges changes);
  /// Publishes the status only if the fault of the whole node has changed.
  void publish_fault();
  void publish_status();
  void publish_telemetry();

 private:
  /// Logs a change of the whole node's fault, and returns whether there is one.
  bool note_fault();
  [[nodiscard]] pb::NodeStatus status_with_telemetry() const;
  void send(pb::Envelope envelope) { state_.link.send(std::move(envelope), state_.step); }

  NodeState& state_;
  std::string fault_;
};

}  // namespace berth::core
