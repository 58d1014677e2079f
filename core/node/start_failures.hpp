#pragma once

#include <string>

#include "core/node/endings.hpp"

namespace berth::core {

/// Decides what follows when the machine could not start a container, and sends the probes that
/// bring the node and its devices back into service.
///
/// Invariant: the node goes out of service only if a probe of its own fails too, so that nothing in
/// a job can take it out. The containers that are given to it are live.
class StartFailures {
 public:
  StartFailures(NodeState& state, Reporter& reporter, const DrainedCards& drained, Endings& endings)
      : state_(state), reporter_(reporter), drained_(drained), endings_(endings) {}

  void blame_job(Container& container, std::string reason);
  void refuse_for_port(Container& container);

  /// The container's result waits for a probe, or the scheduler would send the task straight back.
  void suspect_node(Container& container, std::string reason);

  /// The start is tried again at every tick, for some minutes.
  void postpone(Container& container, StartContainer start, const std::string& reason);

  /// Call it at every tick.
  void retry_starts_and_probes();

  void take_node_probe(const Expected<>& outcome, bool only_images);
  void take_device_probe(const pb::DeviceWork& done);

 private:
  void log_failure(const Container& container, const std::string& reason);
  [[nodiscard]] std::string could_not_start(const std::string& reason) const;

  NodeState& state_;
  Reporter& reporter_;
  const DrainedCards& drained_;
  Endings& endings_;
};

}  // namespace berth::core
