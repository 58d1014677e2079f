#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "proto/model.pb.h"

namespace berth::core {

enum class JobId : std::uint64_t {};

/// Names a connection for the life of a process; unlike a descriptor it is never reused.
enum class ConnectionId : std::uint64_t {};

constexpr std::uint64_t number(JobId id) {
  return static_cast<std::uint64_t>(id);
}

/// A task within its job.
struct TaskId {
  std::uint32_t group = 0;
  std::uint32_t index = 0;

  auto operator<=>(const TaskId&) const = default;
};

/// One attempt at one task.
struct ContainerId {
  JobId job{};
  TaskId task;
  std::uint32_t attempt = 0;

  auto operator<=>(const ContainerId&) const = default;
};

/// An executor has an id like a container's. Its group is this plus the position of its spec, its
/// index counts the job's executors, and its attempt tells apart those made across a restore.
inline constexpr std::uint32_t kFirstExecutorGroup = 1000;

constexpr bool is_executor_group(std::uint32_t group) {
  return group >= kFirstExecutorGroup;
}

ContainerId id_of(const pb::ContainerRef& ref);
ContainerId id_of(const pb::Assignment& assignment);
pb::ContainerRef to_ref(ContainerId id);

/// "JOB.GROUP.INDEX.ATTEMPT": also the name of the container's folder and cgroup.
std::string to_string(ContainerId id);
std::optional<ContainerId> parse_container_id(std::string_view text);

}  // namespace berth::core

template <>
struct std::hash<berth::core::ContainerId> {
  std::size_t operator()(const berth::core::ContainerId& id) const noexcept {
    constexpr std::size_t kPrime = 1'000'003;
    const std::size_t group = (number(id.job) * kPrime) + id.task.group;
    const std::size_t attempt = (group * kPrime) + id.attempt;
    return (attempt * kPrime) + id.task.index;
  }
};
