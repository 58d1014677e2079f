#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "proto/model.pb.h"
#include "proto/records.pb.h"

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

/// The position of a set of executors in JobSpec.executors.
enum class ExecutorSetId : std::uint32_t {};

constexpr std::uint32_t position_of(ExecutorSetId set) {
  return static_cast<std::uint32_t>(set);
}

/// One executor, which is room on a node that a job keeps for its tasks.
struct ExecutorId {
  JobId job{};
  ExecutorSetId set{};
  std::uint32_t index = 0;        ///< It counts the job's executors, across all their sets.
  std::uint32_t incarnation = 0;  ///< The store's. It tells apart those made across a restore.

  auto operator<=>(const ExecutorId&) const = default;
};

/// A part of a job that asks for room: a group of tasks, or a set of executors. All groups are
/// ordered before all sets.
class Claimant {
 public:
  constexpr Claimant() = default;
  static constexpr Claimant of_group(std::uint32_t group) { return {false, group}; }
  static constexpr Claimant of_executors(ExecutorSetId set) { return {true, position_of(set)}; }

  [[nodiscard]] constexpr bool is_executors() const { return is_executors_; }

  /// Exactly one of these two has a value.
  [[nodiscard]] constexpr std::optional<std::uint32_t> group() const {
    return is_executors_ ? std::nullopt : std::optional(position_);
  }
  [[nodiscard]] constexpr std::optional<ExecutorSetId> executors() const {
    return is_executors_ ? std::optional(ExecutorSetId{position_}) : std::nullopt;
  }

  [[nodiscard]] constexpr std::size_t hash() const {
    return is_executors_ ? ~position_ : position_;
  }

  auto operator<=>(const Claimant&) const = default;

 private:
  constexpr Claimant(bool is_executors, std::uint32_t position)
      : is_executors_(is_executors), position_(position) {}

  bool is_executors_ = false;
  std::uint32_t position_ = 0;
};

/// What can have room on a node: a container or an executor. Holders are ordered by their jobs, and
/// a job's containers come before its executors.
class HolderId {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): every container is a holder.
  constexpr HolderId(ContainerId id)
      : job_(id.job),
        claimant_(Claimant::of_group(id.task.group)),
        index_(id.task.index),
        generation_(id.attempt) {}
  // NOLINTNEXTLINE(google-explicit-constructor): every executor is a holder.
  constexpr HolderId(ExecutorId id)
      : job_(id.job),
        claimant_(Claimant::of_executors(id.set)),
        index_(id.index),
        generation_(id.incarnation) {}

  [[nodiscard]] constexpr JobId job() const { return job_; }
  [[nodiscard]] constexpr Claimant claimant() const { return claimant_; }

  /// Exactly one of these two has a value.
  [[nodiscard]] constexpr std::optional<ContainerId> container() const {
    const auto group = claimant_.group();
    if (!group) return std::nullopt;
    return ContainerId{job_, {*group, index_}, generation_};
  }
  [[nodiscard]] constexpr std::optional<ExecutorId> executor() const {
    const auto set = claimant_.executors();
    if (!set) return std::nullopt;
    return ExecutorId{job_, *set, index_, generation_};
  }

  [[nodiscard]] constexpr std::size_t hash() const {
    constexpr std::size_t kPrime = 1'000'003;
    const std::size_t claimant = (number(job_) * kPrime) + claimant_.hash();
    return (((claimant * kPrime) + generation_) * kPrime) + index_;
  }

  auto operator<=>(const HolderId&) const = default;

 private:
  JobId job_;
  Claimant claimant_;
  std::uint32_t index_;
  std::uint32_t generation_;  // A container's attempt, or an executor's incarnation.
};

// Records and messages name containers and executors alike, with a pb::ContainerRef. Only the
// functions below know how the two are told apart there.

/// For what is known to be a container.
ContainerId id_of(const pb::ContainerRef& ref);
ContainerId id_of(const pb::Assignment& assignment);

/// For what is known to be an executor.
ExecutorId executor_id_of(const pb::Assignment& assignment);
ExecutorId id_of(const pb::Executor& executor);

/// For what may be either.
HolderId holder_id_of(const pb::ContainerRef& ref);
HolderId holder_id_of(const pb::Assignment& assignment);
bool is_executor(const pb::ContainerRef& ref);

/// The executor that a task runs in, if it runs in one.
std::optional<ExecutorId> executor_of(const pb::Assignment& task);

pb::ContainerRef to_ref(ContainerId id);
pb::ContainerRef to_ref(HolderId id);

Claimant claimant_of(const pb::Slot& slot);
Claimant claimant_of(const pb::Reservation& reservation);
void set_claimant(pb::Slot& slot, Claimant claimant);
void set_claimant(pb::Reservation& reservation, Claimant claimant);

/// "JOB.GROUP.INDEX.ATTEMPT": also the name of the container's folder and cgroup.
std::string to_string(ContainerId id);
std::optional<ContainerId> parse_container_id(std::string_view text);

/// The same form, with the numbers of the holder's pb::ContainerRef.
std::string to_string(HolderId id);
/// The GROUP part of that form.
std::string to_string(Claimant claimant);

}  // namespace berth::core

template <>
struct std::hash<berth::core::HolderId> {
  std::size_t operator()(const berth::core::HolderId& id) const noexcept { return id.hash(); }
};

template <>
struct std::hash<berth::core::ContainerId> : std::hash<berth::core::HolderId> {};
