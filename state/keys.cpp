#include "state/keys.hpp"

#include "core/job_spec.hpp"

namespace berth::state {
namespace {

template <class Number>
std::string big_endian(Number value) {
  std::string bytes(sizeof value, '\0');
  for (auto i = bytes.size(); i-- > 0; value >>= 8U) bytes[i] = static_cast<char>(value & 0xffU);
  return bytes;
}

std::string key_of(const pb::Task& task, bool finished) {
  return task_key(core::JobId{task.job()}, {task.group(), task.index()}, finished);
}

std::string key_of(const pb::ContainerRef& ref) {
  return "live/container/" + big_endian(ref.job()) + big_endian(ref.group()) +
         big_endian(ref.index()) + big_endian(ref.attempt());
}

}  // namespace

std::string job_key(core::JobId id) {
  return "job/" + big_endian(number(id));
}

std::string status_key(core::JobId id, bool finished) {
  return std::string(finished ? kFinishedStatusPrefix : "live/status/") + big_endian(number(id));
}

std::string task_prefix(core::JobId id, bool finished) {
  return (finished ? "done/task/" : "live/task/") + big_endian(number(id));
}

std::string task_key(core::JobId id, core::TaskId task, bool finished) {
  return task_prefix(id, finished) + big_endian(task.group) + big_endian(task.index);
}

std::string history_key(std::uint64_t position) {
  return std::string(kHistoryPrefix) + big_endian(position);
}

std::string key_of(const pb::Record& record) {
  switch (record.kind_case()) {
    case pb::Record::kCluster:
      return "live/cluster";
    case pb::Record::kRestore:
      return "live/restore";
    case pb::Record::kJob:
      return job_key(core::JobId{record.job().id()});
    case pb::Record::kJobStatus:
      return status_key(core::JobId{record.job_status().id()},
                        core::is_finished(record.job_status().state()));
    case pb::Record::kTask:
      return key_of(record.task(), core::is_finished(record.task().state()));
    case pb::Record::kRequestKey:
      return "live/request/" + big_endian(record.request_key().uid()) + record.request_key().key();
    case pb::Record::kHistoryEntry:
      return history_key(record.history_entry().position());
    case pb::Record::kNode:
      return "live/node/" + record.node().name();
    case pb::Record::kNodeSelf:
      return "live/self";
    case pb::Record::kInventory:
      return "live/inventory";
    case pb::Record::kContainer:
      return key_of(record.container().assignment().container());
    case pb::Record::KIND_NOT_SET:
      break;
  }
  return {};
}

std::optional<std::string> former_key_of(const pb::Record& record) {
  if (core::is_finished(record.job_status().state())) {
    return status_key(core::JobId{record.job_status().id()}, false);
  }
  if (core::is_finished(record.task().state())) return key_of(record.task(), false);
  return std::nullopt;
}

}  // namespace berth::state
