#pragma once

// The keys of both stores. Numbers are big-endian, so keys sort as their numbers do.
//
//   format                          the format version, in decimal
//   live/cluster                    ClusterRecord
//   live/restore                    RestoreRecord
//   live/node/NAME                  NodeRecord
//   live/request/UID KEY            RequestKey
//   live/status/JOB                 JobStatus of an unfinished job
//   live/task/JOB GROUP INDEX       Task that is unfinished, or awaits its gang
//   live/executor/JOB GROUP INDEX ATTEMPT    Executor
//   live/reservation/SERIAL         Reservation
//   live/usage/QUEUE/USER           Usage
//   live/queued/JOB INDEX           QueuedTask
//   live/token/DIGEST               Token
//   events/JOB SEQUENCE             JobEvents, under the number of the last of them
//   job/JOB                         JobRecord
//   files/JOB                       JobFiles
//   done/status/JOB                 JobStatus of a finished job
//   done/task/JOB GROUP INDEX       Task that is finished
//   done/order/POSITION             HistoryEntry
//   outcome/JOB                     JobOutcome, which stays when the job leaves the history
//
//   live/self                       NodeSelfRecord
//   live/inventory                  InventoryRecord
//   live/container/JOB GROUP INDEX ATTEMPT   ContainerRecord
//
// A small job keeps its task and its events in the entry of its status instead; see bundle.hpp.
// Start-up reads `live/` alone, and nothing of the jobs that have ended.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/model/ids.hpp"
#include "proto/records.pb.h"

namespace berth::state {

inline constexpr std::string_view kFormatKey = "format";
inline constexpr std::string_view kLivePrefix = "live/";
inline constexpr std::string_view kFinishedStatusPrefix = "done/status/";
inline constexpr std::string_view kHistoryPrefix = "done/order/";
inline constexpr std::string_view kOutcomePrefix = "outcome/";

std::string job_key(core::JobId id);
std::string files_key(core::JobId id);
std::string status_key(core::JobId id, bool finished);
std::string task_prefix(core::JobId id, bool finished);
std::string task_key(core::JobId id, core::TaskId task, bool finished);
std::string events_prefix(core::JobId id);
std::string events_key(core::JobId id, std::uint64_t last);
std::string queued_task_key(core::JobId id, std::uint32_t index);
std::string history_key(std::uint64_t position);
std::string outcome_key(core::JobId id);

std::string key_of(const pb::Record& record);

/// The key that a finished job's status or a finished task had while it was live.
std::optional<std::string> former_key_of(const pb::Record& record);

/// The status that a JobStatus or a JobOutcome record stands for.
pb::JobStatus status_in(const pb::Record& record);

/// What the key of a job's status, task, events or files says.
struct JobKey {
  enum class Kind : std::uint8_t { status, task, events, files };

  Kind kind{};
  core::JobId job{};
};

/// Gives nothing for any other key.
std::optional<JobKey> parse_job_key(std::string_view key);

/// The part of a task's key that tells it from the other tasks of its job.
std::string_view task_id_in(std::string_view key);

}  // namespace berth::state
