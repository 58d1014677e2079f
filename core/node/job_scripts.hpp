#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/failure.hpp"
#include "core/node/recovery.hpp"
#include "core/node/reporter.hpp"

namespace berth::core {

/// Has the operator's prolog run before a job's first container on this node, and the epilog after
/// its last. A failure of either keeps the node out of service until an admin resumes it.
///
/// Invariant: for one job at most one script is under way, and none of its containers runs
/// meanwhile. Only `awaiting_epilog` is stored, so a restart repeats an interrupted script.
class JobScripts {
 public:
  JobScripts(NodeState& state, Reporter& reporter) : state_(state), reporter_(reporter) {}

  /// Call it for every container that a start finds, before any of them leaves.
  void recover(Recovery& recovery);

  /// Returns whether the container may go on to its start. The caller has to store its record.
  bool enter(Container& container);

  /// Returns whether the container, which has ended, may give up its share of the node.
  bool leave(Container& container);

  /// Takes a script's outcome, and returns the job's containers. Those that have been told to wait
  /// should now ask again.
  std::vector<ContainerId> take(const RunScript& done, const Expected<>& outcome);

 private:
  /// A job's time on this node, from its first container's arrival to its last one's end.
  struct Stay {
    std::set<ContainerId> containers;
    bool prolog_succeeded = false;
    bool script_runs = false;
    std::optional<ContainerId> last;  ///< The one whose result waits for the epilog under way.
  };

  [[nodiscard]] bool has_scripts() const {
    return state_.settings.has_prolog || state_.settings.has_epilog;
  }
  void run(RunScript::Kind kind, const Container& container, Stay& stay);

  NodeState& state_;
  Reporter& reporter_;
  std::map<JobId, Stay> stays_;
};

}  // namespace berth::core
