#pragma once

#include <string>

#include "core/node/drained_cards.hpp"
#include "core/node/job_scripts.hpp"
#include "core/node/reporter.hpp"

namespace berth::core {

/// Takes a container from its result to its removal.
///
/// Invariant: a container keeps its share of the node, and the scheduler does not learn its result,
/// until its devices are cleaned up and the epilog that it owes has run. Its record stays until the
/// scheduler has stored that result.
class Endings {
 public:
  Endings(NodeState& state, Reporter& reporter, DrainedCards& drained, JobScripts& scripts)
      : state_(state), reporter_(reporter), drained_(drained), scripts_(scripts) {}

  void end(Container& container, pb::ContainerResult result);

  // These end a container in which nothing has run.
  void stop_unstarted(Container& container);
  void fail_start(Container& container, std::string reason);
  /// The job is not to blame, so this costs it no retry.
  void refuse(Container& container, std::string reason, bool node_at_fault = false);

  /// Orders the work that is left on the container's devices. It may be called again.
  void clean_up(Container& container);
  void take_cleaned(Container& container, const pb::DeviceWork& done);

  /// Frees the container's share of the node and gives the scheduler its result, unless it still
  /// waits for a device or for a script.
  void finish(Container& container);

  /// The scheduler has stored the container's result.
  void retire(ContainerId id);

 private:
  NodeState& state_;
  Reporter& reporter_;
  DrainedCards& drained_;
  JobScripts& scripts_;
};

}  // namespace berth::core
