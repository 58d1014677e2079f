#include "core/model/ids.hpp"

#include <fmt/format.h>

#include <charconv>

namespace berth::core {
namespace {

/// In records and messages, the group of an executor is this plus the position of its set.
constexpr std::uint32_t kFirstExecutorGroup = 1000;

std::uint32_t encode(Claimant claimant) {
  const auto set = claimant.executors();
  return set ? kFirstExecutorGroup + position_of(*set) : claimant.group().value_or(0);
}

ExecutorSetId decode_set(std::uint32_t group) {
  return ExecutorSetId{group - kFirstExecutorGroup};
}

Claimant decode(std::uint32_t group) {
  return group < kFirstExecutorGroup ? Claimant::of_group(group)
                                     : Claimant::of_executors(decode_set(group));
}

ExecutorId decode_executor(const pb::ContainerRef& ref) {
  return {JobId{ref.job()}, decode_set(ref.group()), ref.index(), ref.attempt()};
}

}  // namespace

ContainerId id_of(const pb::ContainerRef& ref) {
  return {JobId{ref.job()}, {ref.group(), ref.index()}, ref.attempt()};
}

ContainerId id_of(const pb::Assignment& assignment) {
  return id_of(assignment.container());
}

ExecutorId executor_id_of(const pb::Assignment& assignment) {
  return decode_executor(assignment.container());
}

ExecutorId id_of(const pb::Executor& executor) {
  return executor_id_of(executor.slot().assignment());
}

HolderId holder_id_of(const pb::ContainerRef& ref) {
  if (is_executor(ref)) return decode_executor(ref);
  return id_of(ref);
}

HolderId holder_id_of(const pb::Assignment& assignment) {
  return holder_id_of(assignment.container());
}

bool is_executor(const pb::ContainerRef& ref) {
  return decode(ref.group()).is_executors();
}

std::optional<ExecutorId> executor_of(const pb::Assignment& task) {
  if (!is_executor(task.executor())) return std::nullopt;
  return decode_executor(task.executor());
}

pb::ContainerRef to_ref(ContainerId id) {
  pb::ContainerRef ref;
  ref.set_job(number(id.job));
  ref.set_group(id.task.group);
  ref.set_index(id.task.index);
  ref.set_attempt(id.attempt);
  return ref;
}

pb::ContainerRef to_ref(HolderId id) {
  const auto executor = id.executor();
  if (!executor) return to_ref(id.container().value_or(ContainerId()));
  pb::ContainerRef ref;
  ref.set_job(number(executor->job));
  ref.set_group(encode(id.claimant()));
  ref.set_index(executor->index);
  ref.set_attempt(executor->incarnation);
  return ref;
}

Claimant claimant_of(const pb::Slot& slot) {
  return decode(slot.assignment().container().group());
}

Claimant claimant_of(const pb::Reservation& reservation) {
  return decode(reservation.group());
}

void set_claimant(pb::Slot& slot, Claimant claimant) {
  slot.mutable_assignment()->mutable_container()->set_group(encode(claimant));
}

void set_claimant(pb::Reservation& reservation, Claimant claimant) {
  reservation.set_group(encode(claimant));
}

std::string to_string(HolderId id) {
  return to_string(id_of(to_ref(id)));
}

std::string to_string(Claimant claimant) {
  return std::to_string(encode(claimant));
}

std::string to_string(ContainerId id) {
  return fmt::format("{}.{}.{}.{}", number(id.job), id.task.group, id.task.index, id.attempt);
}

std::optional<ContainerId> parse_container_id(std::string_view text) {
  const char* next = text.data();
  const char* const end = next + text.size();
  const auto read = [&](auto& value) {
    next = std::from_chars(next, end, value).ptr;
    if (next != end) ++next;
  };
  std::uint64_t job = 0;
  ContainerId id;
  read(job);
  read(id.task.group);
  read(id.task.index);
  read(id.attempt);
  id.job = JobId{job};
  if (to_string(id) != text) return std::nullopt;
  return id;
}

}  // namespace berth::core
