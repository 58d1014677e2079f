#pragma once

// How the CLI shows what the scheduler says: json_views.cpp for programs, text_views.cpp for
// people, draft_views.cpp as a job file, and views.cpp for what both work out.

#include <map>
#include <string>
#include <vector>

#include "core/capacity.hpp"
#include "proto/wire.pb.h"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"

namespace berth::tools {

core::Capacity capacity_of(const pb::NodeView& node);

/// "online", "starting", "draining", "drained" or "offline".
std::string node_state(const pb::NodeView& node);

/// Whether it is online and not drained.
bool takes_work(const pb::NodeView& node);

/// The order for a device or, with an empty id, for the whole node. Null if there is none.
const pb::DrainOrder* drain_of(const pb::NodeView& node, const std::string& device);

struct DeviceCount {
  std::int64_t total = 0;
  std::int64_t free = 0;
  bool stand_ins = false;
};

/// By kind.
std::map<std::string, DeviceCount> count_devices(const core::Capacity& capacity);

struct Owner {
  const pb::Assignment* assignment;
  std::int64_t share;

  [[nodiscard]] bool is_executor() const {
    return core::is_executor_group(assignment->container().group());
  }
};

/// The executors, and then the containers, those in the executors among them.
std::vector<Owner> owners_of(const pb::NodeView& node, const pb::Device& device);

/// By someone's wish, or after a restore.
inline bool is_held(const pb::JobStatus& status) {
  return status.held() || status.has_hold();
}

/// With the time that its reservation is expected at.
std::string reason_of(const pb::JobStatus& status);

/// A job's own reason, or else that of a task that has something to say.
std::string reason_of(const pb::JobView& job);

Json job_summary_json(const pb::JobView& job);
Json job_json(const pb::JobView& job);
Json endpoints_json(const google::protobuf::RepeatedPtrField<pb::Endpoint>& endpoints);
Json nodes_json(const pb::NodeList& nodes);
Json devices_json(const pb::NodeList& nodes);

template <class Items>
Json list_json(const Items& items) {
  return std::vector<typename Items::value_type>(items.begin(), items.end());
}

/// Adds what a job asks for beyond CPUs, memory and numbers of devices, in the keys of a job file.
void add_wishes(const pb::Resources& resources, Json& json);

/// A job as it is submitted, in the keys of a job file.
Json draft_json(const pb::JobSpec& spec, const std::map<std::string, std::string>& variables);

/// The same as a job file.
std::string draft_text(const Json& draft);

/// As it would be typed into a shell.
std::string shell_word(const std::string& word);

/// "job 12 failed: exited with code 3"
std::string outcome_sentence(const pb::JobStatus& status);

std::string jobs_text(const std::vector<pb::JobView>& jobs);
std::string job_text(const pb::JobView& job);
std::string nodes_text(const pb::NodeList& nodes);
std::string devices_text(const pb::NodeList& nodes);

}  // namespace berth::tools
