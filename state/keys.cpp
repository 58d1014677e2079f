#include "state/keys.hpp"

#include <array>

#include "core/spec/job_spec.hpp"

namespace berth::state {
namespace {

constexpr std::string_view kLiveStatusPrefix = "live/status/";
constexpr std::string_view kLiveTaskPrefix = "live/task/";
constexpr std::string_view kFinishedTaskPrefix = "done/task/";
constexpr std::string_view kEventsPrefix = "events/";
constexpr std::string_view kFilesPrefix = "files/";

template <class Number>
std::string big_endian(Number value) {
  std::string bytes(sizeof value, '\0');
  for (auto i = bytes.size(); i-- > 0; value >>= 8U) bytes[i] = static_cast<char>(value & 0xffU);
  return bytes;
}

bool is_done(const pb::Task& task) {
  return core::is_finished(task.state()) && !task.awaits_gang();
}

std::string key_of(const pb::Task& task, bool finished) {
  return task_key(core::JobId{task.job()}, {task.group(), task.index()}, finished);
}

std::string key_of(const char* prefix, const pb::ContainerRef& ref) {
  return prefix + big_endian(ref.job()) + big_endian(ref.group()) + big_endian(ref.index()) +
         big_endian(ref.attempt());
}

}  // namespace

std::string job_key(core::JobId id) {
  return "job/" + big_endian(number(id));
}

std::string files_key(core::JobId id) {
  return std::string(kFilesPrefix) + big_endian(number(id));
}

std::string status_key(core::JobId id, bool finished) {
  return std::string(finished ? kFinishedStatusPrefix : kLiveStatusPrefix) + big_endian(number(id));
}

std::string task_prefix(core::JobId id, bool finished) {
  return std::string(finished ? kFinishedTaskPrefix : kLiveTaskPrefix) + big_endian(number(id));
}

std::string task_key(core::JobId id, core::TaskId task, bool finished) {
  return task_prefix(id, finished) + big_endian(task.group) + big_endian(task.index);
}

std::string events_prefix(core::JobId id) {
  return std::string(kEventsPrefix) + big_endian(number(id));
}

std::string events_key(core::JobId id, std::uint64_t last) {
  return events_prefix(id) + big_endian(last);
}

std::string queued_task_key(core::JobId id, std::uint32_t index) {
  return "live/queued/" + big_endian(number(id)) + big_endian(index);
}

std::string history_key(std::uint64_t position) {
  return std::string(kHistoryPrefix) + big_endian(position);
}

std::string outcome_key(core::JobId id) {
  return std::string(kOutcomePrefix) + big_endian(number(id));
}

std::string key_of(const pb::Record& record) {
  switch (record.kind_case()) {
    case pb::Record::kCluster:
      return "live/cluster";
    case pb::Record::kRestore:
      return "live/restore";
    case pb::Record::kJob:
      return job_key(core::JobId{record.job().id()});
    case pb::Record::kJobFiles:
      return files_key(core::JobId{record.job_files().job()});
    case pb::Record::kJobStatus:
      return status_key(core::JobId{record.job_status().id()},
                        core::is_finished(record.job_status().state()));
    case pb::Record::kTask:
      return key_of(record.task(), is_done(record.task()));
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
      return key_of("live/container/", record.container().assignment().container());
    case pb::Record::kExecutor:
      return key_of("live/executor/", record.executor().slot().assignment().container());
    case pb::Record::kReservation:
      return "live/reservation/" + big_endian(record.reservation().serial());
    case pb::Record::kUsage:
      return "live/usage/" + record.usage().queue() + '/' + record.usage().user();
    case pb::Record::kJobEvents: {
      const auto& events = record.job_events().events();
      return events_key(core::JobId{record.job_events().job()},
                        events.empty() ? 0 : events.rbegin()->sequence());
    }
    case pb::Record::kQueuedTask:
      return queued_task_key(core::JobId{record.queued_task().job()}, record.queued_task().index());
    case pb::Record::kToken:
      return "live/token/" + record.token().digest();
    case pb::Record::kJobOutcome:
      return outcome_key(core::JobId{record.job_outcome().job()});
    case pb::Record::KIND_NOT_SET:
      break;
  }
  return {};
}

std::optional<std::string> former_key_of(const pb::Record& record) {
  if (core::is_finished(record.job_status().state())) {
    return status_key(core::JobId{record.job_status().id()}, false);
  }
  if (is_done(record.task())) return key_of(record.task(), false);
  return std::nullopt;
}

pb::JobStatus status_in(const pb::Record& record) {
  if (record.has_job_status()) return record.job_status();
  pb::JobStatus status;
  status.set_id(record.job_outcome().job());
  status.set_state(record.job_outcome().state());
  return status;
}

std::optional<JobKey> parse_job_key(std::string_view key) {
  using Kind = JobKey::Kind;
  static constexpr std::array<std::pair<std::string_view, Kind>, 6> kPrefixes{
      {{kLiveStatusPrefix, Kind::status},
       {kFinishedStatusPrefix, Kind::status},
       {kLiveTaskPrefix, Kind::task},
       {kFinishedTaskPrefix, Kind::task},
       {kEventsPrefix, Kind::events},
       {kFilesPrefix, Kind::files}}};
  for (const auto& [prefix, kind] : kPrefixes) {
    if (!key.starts_with(prefix)) continue;
    std::uint64_t job = 0;
    for (const char byte : key.substr(prefix.size(), sizeof job))
      job = (job << 8U) | static_cast<unsigned char>(byte);
    return JobKey{kind, core::JobId{job}};
  }
  return std::nullopt;
}

std::string_view task_id_in(std::string_view key) {
  return key.substr(key.size() - sizeof(core::TaskId::group) - sizeof(core::TaskId::index));
}

}  // namespace berth::state
