#include "core/model/ids.hpp"

#include <fmt/format.h>

#include <charconv>

namespace berth::core {

ContainerId id_of(const pb::ContainerRef& ref) {
  return {JobId{ref.job()}, {ref.group(), ref.index()}, ref.attempt()};
}

ContainerId id_of(const pb::Assignment& assignment) {
  return id_of(assignment.container());
}

pb::ContainerRef to_ref(ContainerId id) {
  pb::ContainerRef ref;
  ref.set_job(number(id.job));
  ref.set_group(id.task.group);
  ref.set_index(id.task.index);
  ref.set_attempt(id.attempt);
  return ref;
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
