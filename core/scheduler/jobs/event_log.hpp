#pragma once

#include <cstdint>

#include "core/model/step.hpp"

namespace berth::core {

/// A restore from a backup skips this many of a job's event numbers, since a follower may have seen
/// more events than the backup has.
inline constexpr std::uint64_t kEventsSkipped = std::uint64_t{1} << 32U;

/// The events of one job that have yet to be written. Clients follow a job by reading them from the
/// store. An event that is returned stays valid until `write`, for the caller to add to.
///
/// Invariant: the events are numbered without gaps, and the newest has the number in the status.
class EventLog {
 public:
  /// Adds an event about the job as a whole.
  pb::JobEvent& add(pb::JobEvent::Kind kind, pb::JobStatus& status);
  /// Adds one about the task's last attempt.
  pb::JobEvent& add(pb::JobEvent::Kind kind, pb::JobStatus& status, const pb::Task& task);
  pb::JobEvent& add(pb::JobEvent::Kind kind, pb::JobStatus& status, const pb::Executor& executor);

  /// Writes the events since the last call as one record, if there are any.
  void write(JobId job, Now now, Writes& writes);

 private:
  pb::JobEvents unwritten_;
};

}  // namespace berth::core
