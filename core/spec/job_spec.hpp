#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/amounts.hpp"
#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::core {

inline constexpr std::uint32_t kMaxTasksPerJob = 4'000'000;
inline constexpr std::uint32_t kMaxRetries = 100;
inline constexpr std::int32_t kMaxPriority = 1000;
inline constexpr std::size_t kMaxSpecBytes = 2 * kMiB;
inline constexpr Duration kDefaultGrace = std::chrono::seconds(10);

/// Checks a job against every rule and limit, and fills in the defaults. Device requests come out
/// sorted by kind and without zero amounts, so equal shapes compare equal. The amounts of a job
/// that names a profile stay as they are. Normalizing twice changes nothing more.
Expected<pb::JobSpec> normalize(pb::JobSpec spec);

/// The name as it is, unless it would be taken for a job's id: "123" gives "job-123". This is for a
/// name that nobody has just chosen, such as a program's or a stored job's.
std::string usable_name(const std::string& name);

using Words = google::protobuf::RepeatedPtrField<std::string>;

/// `subject` is whose command it is, such as "the job".
Expected<> check_command(std::string_view subject, const Words& command, const Words& environment);

Expected<> check_window(const pb::Window& window);

/// The resources of each group, and then of each set of executors.
std::vector<pb::Resources*> shapes_of(pb::JobSpec& spec);

/// Whether it asks more of its devices than their kind.
bool has_requirements(const pb::DeviceRequest& request);

std::uint32_t task_count(const pb::JobSpec& spec);

std::uint32_t ended_tasks(const pb::JobStatus& status);

/// Resources that name no `cpu` are charged one, and marked as `default_cpu`.
void complete_cpu(pb::Resources& resources);

/// "2 gpu, 1 cpu, 4G memory"
std::string describe(const pb::Resources& resources);

bool is_finished(pb::State state);

/// "pending", "running", ...
std::string state_name(pb::State state);

}  // namespace berth::core
