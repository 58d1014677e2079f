#pragma once

#include <map>
#include <string>

#include "core/views/json.hpp"
#include "core/views/viewer.hpp"
#include "proto/wire.pb.h"

namespace berth::views {

/// By someone's wish, or after a restore.
inline bool is_held(const pb::JobStatus& status) {
  return status.held() || status.has_hold();
}

/// With the time that its reservation is expected at.
std::string reason_of(const pb::JobStatus& status, const Viewer& viewer);

/// A job's own reason, or else that of a task that has something to say.
std::string reason_of(const pb::JobView& job, const Viewer& viewer);

Json job_summary_json(const pb::JobView& job, const Viewer& viewer);
Json job_json(const pb::JobView& job, const Viewer& viewer);
Json why_json(const pb::JobView& job, const Viewer& viewer);
Json endpoints_json(const google::protobuf::RepeatedPtrField<pb::Endpoint>& endpoints);

/// Such as "task_started".
std::string event_kind_name(pb::JobEvent::Kind kind);

/// `spec` is the job's, and names the event's group. An executor has an index and no group.
Json event_json(const pb::JobSpec& spec, const pb::JobEvent& event);

/// Adds what a job asks for beyond CPUs, memory and numbers of devices, in the keys of a job file.
void add_requirements(const pb::Resources& resources, Json& json);

/// A job as it is submitted, in the keys of a job file.
Json draft_json(const pb::JobSpec& spec, const std::map<std::string, std::string>& variables);

}  // namespace berth::views
