#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/model.pb.h"

namespace berth::core {

/// Which stages (groups) of a job come after which. A stage starts once all before it have
/// succeeded, and is abandoned if one of them does not. Every method takes the spec that this was
/// made from.
///
/// Invariant: it only ever changes the counts of stages that have not begun, so it never has a task
/// to stop. The stages before one that has begun have succeeded, whatever a restored store says.
class StageGraph {
 public:
  explicit StageGraph(const pb::JobSpec& spec);

  /// The names of the stages that have yet to succeed before this one starts.
  [[nodiscard]] std::vector<std::string> awaited_by(const pb::JobSpec& spec,
                                                    const pb::JobStatus& status,
                                                    std::uint32_t stage) const;

  /// Cancels all that comes after a stage that has not succeeded, directly or not.
  void abandon_successors(const pb::JobSpec& spec, pb::JobStatus& status,
                          std::uint32_t failed) const;

  /// For when a failure has been taken back. A stage that never began then stays abandoned only if
  /// another failure calls for that.
  void reconsider(const pb::JobSpec& spec, pb::JobStatus& status) const;

 private:
  [[nodiscard]] bool follows(std::uint32_t stage, std::uint32_t earlier) const;

  std::vector<std::uint64_t> predecessors_;  // By stage, with a bit for each that it comes after.
};

}  // namespace berth::core
