#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/model/step.hpp"

namespace berth::core {

/// What a node stores about itself: its cluster, its latest epoch, the highest job id that it has
/// seen, what it has mended, what its scripts have found, and which of its devices are drained.
///
/// Invariant: the epoch and the highest job id never fall. A method that takes `writes` stores the
/// record there if it has changed it.
class NodeSelf {
 public:
  /// `records` are all of the node's store. They have no such record at the first start.
  NodeSelf(std::span<const pb::Record> records, const std::string& name);

  [[nodiscard]] const pb::NodeSelfRecord& record() const { return record_; }

  /// `summary` says which containers the node has found at its start, and is empty if none.
  void note_start(std::int64_t at, const std::string& summary, Writes& writes);
  void note_rule_repair(std::int64_t at, const std::string& text, Writes& writes);
  void note_welcome(const pb::Welcome& welcome, Writes& writes);
  void note_job(JobId job, Writes& writes);
  void note_drains(const pb::DrainedDevices& drained, Writes& writes);

  /// With these two an empty text clears the fault.
  void set_script_fault(const std::string& fault, Writes& writes);
  void set_health_fault(const std::string& fault, Writes& writes);

  /// Returns the epoch for a new connection.
  std::uint64_t begin_epoch(Now now, Writes& writes);

  /// Makes the next epoch exceed one that the scheduler has already seen from this node.
  void skip_epochs_to(std::uint64_t epoch);

 private:
  void add_incident(pb::Incident::Kind kind, std::int64_t at, const std::string& text);
  void store(Writes& writes) const;

  pb::NodeSelfRecord record_;
};

}  // namespace berth::core
