#pragma once

// All of the scheduler's words for why an attempt, a task or a job ends. Those of a node are in
// core/node/container_result.cpp.

#include <cstdint>
#include <optional>
#include <string>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// A cause, and the words that the job's owner is shown for it.
struct EndReason {
  pb::End::Cause cause = pb::End::UNKNOWN;
  std::string text;
};

/// Gives a result, a task or an event its reason and its cause.
template <class Record>
void set_end(Record& record, const EndReason& reason) {
  record.set_reason(reason.text);
  record.mutable_end()->set_cause(reason.cause);
  record.mutable_end()->set_plain(false);
}

/// The same for a job. What had to be killed is added when the job ends.
void set_job_end(pb::JobStatus& status, const EndReason& reason);
void clear_job_end(pb::JobStatus& status);

/// Adds to a record's reason, unless the clause is empty.
template <class Record>
void add_clause(Record& record, const std::string& clause) {
  if (clause.empty()) return;
  record.set_reason(record.reason().empty() ? clause : record.reason() + "; " + clause);
  record.mutable_end()->set_plain(false);
}

/// Why the group's tasks are cancelled: it is abandoned, or else its job is cancelled.
EndReason why_cancelled(const pb::JobStatus& status, const pb::GroupProgress& group);

/// The end of a result that has none, such as one from a node of an earlier release.
pb::End derive_end(const pb::ContainerResult& result);

namespace ending {

EndReason cancelled(bool by_owner);
/// `state` is how that job ended, if that is known.
EndReason after_job(JobId awaited, std::optional<pb::State> state);
EndReason after_stage(const std::string& stage);

EndReason preempted_for_priority(JobId job, std::int64_t priority);
EndReason preempted_for_guarantee(JobId job, const std::string& queue);
EndReason with_gang(const std::string& member, const std::string& its_reason);
EndReason training_ended();
EndReason image_changed();

EndReason too_large_to_send();

EndReason node_silent(const std::string& node, Duration limit);
EndReason node_removed(const std::string& node);
EndReason node_has_no_trace(const std::string& node);

// These follow a restore from a backup.
EndReason maybe_after_backup(EndReason lost);
EndReason unstarted_at_backup();
EndReason replaced_after_backup();
EndReason record_lost();
EndReason tasks_lost();
EndReason result_lost();
EndReason status_lost();

/// A clause for a task that would run again but for its spent input.
inline constexpr const char* kInputSpent =
    "it is not run again, because its standard input cannot be read a second time";

}  // namespace ending
}  // namespace berth::core
